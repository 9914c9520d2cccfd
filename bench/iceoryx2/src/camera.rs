//! The source or a stage of `cases/camera.cpp`: publish and subscribe, with an event for each frame.

use std::mem::MaybeUninit;
use std::time::Duration;

use iceoryx2::prelude::*;

use crate::Result;
use crate::payload::Payload;

const STAGES: usize = 3;
const PERIOD: f64 = 1.0 / 60.0;
const WALL_CLOCK: i32 = 1; // CLOCK_MONOTONIC
const CPU_CLOCK: i32 = 2; // CLOCK_PROCESS_CPUTIME_ID

unsafe extern "C" {
    fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
}

fn now(clock: i32) -> f64 {
    let mut time = [0; 2];
    // SAFETY: a timespec is two 64-bit words on the platforms that tensorhop supports.
    assert_eq!(unsafe { clock_gettime(clock, &mut time) }, 0);
    time[0] as f64 + time[1] as f64 * 1e-9
}

/// Answers each count of frames with the CPU time that they took, and what `play` returns.
fn serve(mut play: impl FnMut(usize) -> Result<f64>) -> Result<()> {
    for line in std::io::stdin().lines() {
        let count = line?.trim().parse()?;
        let before = now(CPU_CLOCK);
        let value = play(count)?;
        println!("{} {value}", now(CPU_CLOCK) - before);
    }
    Ok(())
}

pub fn run(node: &Node<ipc::Service>, side: usize, depth: usize, payload: Payload) -> Result<()> {
    let name = ServiceName::new("frames")?;
    let frames = node
        .service_builder(&name)
        .publish_subscribe::<[u8]>()
        .payload_alignment(Alignment::new(64).ok_or("bad alignment")?)
        .max_publishers(1)
        .max_subscribers(STAGES)
        .history_size(0)
        .subscriber_max_buffer_size(depth)
        .subscriber_max_borrowed_samples(1)
        .enable_safe_overflow(false)
        .open_or_create()?;
    let events = node.service_builder(&name).event().open_or_create()?;
    let mut stamp = 0;

    if side != 0 {
        let listener = events.listener_builder().create()?;
        let subscriber = frames.subscriber_builder().create()?;
        // A subscriber is counted before it is ready, so the source counts these.
        let _ready = events.notifier_builder().create()?;
        return serve(|count| {
            let mut ages = Vec::new();
            while ages.len() < count {
                let Some(sample) = subscriber.receive()? else {
                    listener.blocking_wait(|_| {})?;
                    continue;
                };
                let (pixels, time) = sample.payload().split_at(payload.bytes);
                ages.push(now(WALL_CLOCK) - f64::from_ne_bytes(time.try_into()?));
                stamp += 1;
                assert_eq!(payload.read(pixels), stamp, "a frame is lost");
            }
            ages.sort_by(f64::total_cmp);
            Ok(ages[(count - 1) / 2])
        });
    }

    while events.dynamic_config().number_of_notifiers() < STAGES {
        std::thread::yield_now();
    }
    let notifier = events.notifier_builder().create()?;
    let publisher = frames
        .publisher_builder()
        .initial_max_slice_len(payload.bytes + 8)
        .max_loaned_samples(1)
        .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
        .create()?;
    serve(|count| {
        let begin = now(WALL_CLOCK);
        for frame in 1..=count {
            let pause = begin + frame as f64 * PERIOD - now(WALL_CLOCK);
            std::thread::sleep(Duration::from_secs_f64(pause.max(0.0)));
            stamp += 1;
            let mut sample = publisher.loan_slice_uninit(payload.bytes + 8)?;
            let (pixels, time) = sample.payload_mut().split_at_mut(payload.bytes);
            payload.write(pixels, stamp);
            time.copy_from_slice(&now(WALL_CLOCK).to_ne_bytes().map(MaybeUninit::new));
            // SAFETY: every byte has been written.
            unsafe { sample.assume_init() }.send()?;
            notifier.notify()?;
        }
        Ok(now(WALL_CLOCK) - begin)
    })
}
