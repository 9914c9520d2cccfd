//! One side of the iceoryx2 contender. It runs the loops of `work/player.hpp`: each line of input
//! is a count and a margin, and each line of output is the timings.

mod camera;
mod payload;

use std::error::Error;
use std::time::Instant;

use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use payload::Payload;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct End {
    publisher: Publisher<ipc::Service, [u8], ()>,
    subscribers: Vec<Subscriber<ipc::Service, [u8], ()>>,
    audience: usize,
    payload: Payload,
    sent: u64,
    received: u64,
}

impl End {
    /// Side 1 has `many` subscribers, and side 0 has one.
    fn open(
        node: &Node<ipc::Service>,
        side: usize,
        depth: usize,
        many: usize,
        payload: Payload,
    ) -> Result<End> {
        let audiences = [many, 1];
        let lane = |number: usize| -> Result<_> {
            Ok(node
                .service_builder(&ServiceName::new(&format!("lane{number}"))?)
                .publish_subscribe::<[u8]>()
                .payload_alignment(Alignment::new(64).ok_or("bad alignment")?)
                .max_publishers(1)
                .max_subscribers(audiences[number])
                .history_size(0)
                .subscriber_max_buffer_size(depth)
                .subscriber_max_borrowed_samples(1)
                .enable_safe_overflow(false)
                .open_or_create()?)
        };
        let (outgoing, incoming) = (lane(side)?, lane(1 - side)?);
        let subscribers = (0..audiences[1 - side])
            .map(|_| Ok(incoming.subscriber_builder().create()?))
            .collect::<Result<_>>()?;
        let publisher = outgoing
            .publisher_builder()
            .initial_max_slice_len(payload.bytes)
            .max_loaned_samples(1)
            .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
            .create()?;
        // A subscriber is counted before it is ready, but its side's publisher comes after it.
        while incoming.dynamic_config().number_of_publishers() == 0 {
            std::thread::yield_now();
        }
        Ok(End {
            publisher,
            subscribers,
            audience: audiences[side],
            payload,
            sent: 0,
            received: 0,
        })
    }

    fn produce(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.sent += 1;
            let mut sample = self.publisher.loan_slice_uninit(self.payload.bytes)?;
            self.payload.write(sample.payload_mut(), self.sent);
            // SAFETY: the bytes are mapped shared memory, and any value is a valid u8.
            let receivers = unsafe { sample.assume_init() }.send()?;
            assert_eq!(receivers, self.audience, "a message was not delivered");
        }
        Ok(())
    }

    fn drain(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.received += 1;
            for subscriber in &self.subscribers {
                let sample = loop {
                    if let Some(sample) = subscriber.receive()? {
                        break sample;
                    }
                };
                let stamp = self.payload.read(sample.payload());
                assert_eq!(
                    stamp, self.received,
                    "a message is lost, repeated or out of order"
                );
            }
        }
        Ok(())
    }

    fn trips(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.produce(1).and_then(|()| self.drain(1)))
    }

    fn echo(&mut self, count: usize) -> Result<Vec<f64>> {
        (0..count).try_for_each(|_| self.drain(1).and_then(|()| self.produce(1)))?;
        Ok(vec![])
    }

    fn time_trips(&mut self, count: usize, margin: usize) -> Result<Vec<f64>> {
        self.trips(margin)?;
        let begin = Instant::now();
        self.trips(count)?;
        Ok(vec![begin.elapsed().as_secs_f64()])
    }

    fn time_each_trip(&mut self, count: usize, margin: usize) -> Result<Vec<f64>> {
        let mut times = vec![f64::NAN; count];
        self.trips(margin)?;
        let mut last = Instant::now();
        for time in &mut times {
            self.trips(1)?;
            let next = Instant::now();
            *time = (next - last).as_secs_f64();
            last = next;
        }
        times.sort_by(f64::total_cmp);
        let quantile = |fraction: f64| times[(fraction * count as f64).ceil() as usize - 1];
        Ok([0.5, 0.99, 0.999].map(quantile).to_vec())
    }

    fn consume(&mut self, count: usize, margin: usize) -> Result<Vec<f64>> {
        self.drain(margin)?;
        let begin = Instant::now();
        self.drain(count)?;
        let seconds = begin.elapsed().as_secs_f64();
        self.drain(margin)?;
        Ok(vec![seconds])
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, prefix, pattern, side, bytes, depth, many] = arguments.as_slice() else {
        return Err("usage: iceoryx2_peer FOLDER PREFIX PATTERN SIDE BYTES DEPTH MANY".into());
    };
    let side = side.parse()?;
    let payload = Payload {
        bytes: bytes.parse()?,
        whole: pattern == "stream" || pattern == "camera",
    };

    set_log_level(LogLevel::Error);
    let mut config = Config::default();
    config.global.set_root_path(&Path::new(folder.as_bytes())?);
    config.global.prefix = FileName::new(prefix.as_bytes())?;
    let node = NodeBuilder::new()
        .config(&config)
        .create::<ipc::Service>()?;
    if pattern == "camera" {
        return camera::run(&node, side, depth.parse()?, payload);
    }
    let many: usize = many.parse()?;
    let mut end = End::open(&node, side, depth.parse()?, many, payload)?;

    for line in std::io::stdin().lines() {
        let line = line?;
        let (count, margin) = line.trim().split_once(' ').ok_or("expected two numbers")?;
        let (count, margin): (usize, usize) = (count.parse()?, margin.parse()?);
        // A subscriber connects at its first receive, and until then a full queue drops messages.
        // So a stream that could fill one starts with a round trip.
        if pattern == "stream" && end.sent == 0 && count + 2 * margin > 1 {
            if side == 0 {
                end.trips(1)?;
            } else {
                end.echo(1)?;
            }
        }
        let answer = match (pattern.as_str(), side) {
            ("round_trip", 0) => end.time_trips(count, margin)?,
            ("tail", 0) => end.time_each_trip(count, margin)?,
            ("round_trip" | "tail", _) => end.echo(count + margin)?,
            ("stream", 0) => end.produce(count + 2 * margin).map(|()| vec![])?,
            ("stream", _) => end.consume(count, margin)?,
            _ => return Err(format!("unknown pattern {pattern}").into()),
        };
        let words: Vec<String> = answer.iter().map(f64::to_string).collect();
        println!("{}", words.join(" "));
    }
    Ok(())
}
