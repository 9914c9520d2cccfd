//! Answers each call to "scale" with y = x * factor. The host starts this program.

mod ffi;

use ffi::*;
use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::slice;

fn name(text: &str) -> CString {
    CString::new(text).expect("a name has no zero in it")
}

fn answer(pool: &Owned<Pool>, call: &Owned<Call>, request: &Owned<Bundle>) -> Outcome {
    let (mut x, mut y, mut reply) = (Owned::none(), Owned::none(), Owned::none());
    let (factor_name, x_name, y_name) = (name("factor"), name("x"), name("y"));
    // SAFETY: zero is a value of both structs, every handle is alive, and the slices lie in two
    // tensors that outlive them.
    unsafe {
        let (mut factor, mut info) = (std::mem::zeroed(), std::mem::zeroed());
        let (mut input, mut output, mut count) = (null(), null_mut(), 0);
        check(|e| tensorhop_call_parameter(call.0, factor_name.as_ptr(), FLOAT64, &mut factor, e))?;
        check(|e| tensorhop_bundle_find(request.0, x_name.as_ptr(), &mut x.0, e))?;
        check(|e| tensorhop_tensor_describe(x.0, &mut info, e))?;
        check(|e| tensorhop_tensor_data(x.0, FLOAT32, &mut input, &mut count, e))?;
        let (named, shape, rank) = (y_name.as_ptr(), info.shape, info.rank);
        check(|e| tensorhop_tensor_create(pool.0, named, FLOAT32, shape, rank, &mut y.0, e))?;
        check(|e| tensorhop_tensor_writable_data(y.0, FLOAT32, &mut output, null_mut(), e))?;

        if count != 0 {
            let input = slice::from_raw_parts(input.cast::<f32>(), count);
            let output = slice::from_raw_parts_mut(output.cast::<f32>(), count);
            for (scaled, value) in output.iter_mut().zip(input) {
                *scaled = value * factor.float64 as f32;
            }
        }
        check(|e| tensorhop_bundle_create(&mut reply.0, e))?;
        check(|e| tensorhop_bundle_add(reply.0, null(), &mut y.0, e))?;
        check(|e| tensorhop_call_reply(call.0, &mut reply.0, e))
    }
}

/// It returns the error that ended it, which is `END` when the host stops this worker.
fn serve() -> Outcome {
    let (mut pool, mut server, service) = (Owned::none(), Owned::none(), name("scale"));
    // SAFETY: every handle is alive, and each result goes to an `Owned` that was empty.
    unsafe {
        check(|e| tensorhop_pool_inherit(&mut pool.0, e))?;
        check(|e| tensorhop_server_open(pool.0, service.as_ptr(), null(), &mut server.0, e))?;
        loop {
            let (mut call, mut request) = (Owned::none(), Owned::none());
            check(|e| tensorhop_server_accept(server.0, FOREVER, &mut call.0, &mut request.0, e))?;
            if let Err(failure) = answer(&pool, &call, &request) {
                tensorhop_call_fail(call.0, failure.code, failure.text.as_ptr(), null_mut());
            }
        }
    }
}

fn main() {
    // SAFETY: it only returns a number.
    let version = unsafe { tensorhop_abi_version() };
    assert_eq!(version, ABI_VERSION, "ffi.rs is for another libtensorhop_c");
    match serve() {
        Err(failure) if failure.code != END => {
            eprintln!("worker: {}", failure.text.to_string_lossy());
            std::process::exit(1);
        }
        _ => {}
    }
}
