//! The part of tensorhop.h that worker.rs uses, and Rust's forms of its ownership and its errors.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::raw::{c_char, c_void};

pub const ABI_VERSION: u32 = 1;
pub const END: i32 = -2;
pub const FOREVER: i64 = i64::MAX;
pub const FLOAT32: i32 = 13;
pub const FLOAT64: i32 = 14;

#[repr(C)]
pub struct Error {
    code: i32,
    remote: bool,
    text: [c_char; 2048],
}

#[repr(C)]
pub struct Text {
    pub data: *const c_char,
    pub size: usize,
}

#[repr(C)]
pub struct TensorInfo {
    pub name: Text,
    pub shape: *const i64,
    pub strides: *const i64,
    pub rank: usize,
    pub size: usize,
    pub dtype: i32,
    pub contiguous: bool,
    pub writable: bool,
}

#[repr(C)]
pub struct Parameter {
    pub name: *const c_char,
    pub kind: i32,
    pub boolean: bool,
    pub int64: i64,
    pub float64: f64,
    pub string: Text,
}

pub trait Handle {
    const FREE: unsafe extern "C" fn(*mut Self) -> i32;
}

macro_rules! handle {
    ($name:ident, $free:ident) => {
        #[repr(C)]
        pub struct $name([u8; 0]);
        extern "C" {
            fn $free(handle: *mut $name) -> i32;
        }
        impl Handle for $name {
            const FREE: unsafe extern "C" fn(*mut Self) -> i32 = $free;
        }
    };
}

handle!(Pool, tensorhop_pool_free);
handle!(Tensor, tensorhop_tensor_free);
handle!(Bundle, tensorhop_bundle_free);
handle!(Server, tensorhop_server_free);
handle!(Call, tensorhop_call_free);

/// A handle, or null once it has been handed over.
pub struct Owned<T: Handle>(pub *mut T);

impl<T: Handle> Owned<T> {
    pub fn none() -> Self {
        Self(std::ptr::null_mut())
    }
}

impl<T: Handle> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: nobody else frees it, and null may be freed.
        unsafe { T::FREE(self.0) };
    }
}

pub struct Failure {
    pub code: i32,
    pub text: CString,
}

pub type Outcome = Result<(), Failure>;

/// # Safety
/// `function` must fill in its error unless it returns 0, as those below do.
pub unsafe fn check(function: impl FnOnce(*mut Error) -> i32) -> Outcome {
    let mut error = MaybeUninit::<Error>::uninit();
    let code = function(error.as_mut_ptr());
    if code == 0 {
        return Ok(());
    }
    let text = CStr::from_ptr(std::ptr::addr_of!((*error.as_ptr()).text).cast()).to_owned();
    Err(Failure { code, text })
}

#[link(name = "tensorhop_c")]
extern "C" {
    pub fn tensorhop_abi_version() -> u32;
    pub fn tensorhop_pool_inherit(out: *mut *mut Pool, error: *mut Error) -> i32;
    pub fn tensorhop_tensor_create(
        pool: *const Pool,
        name: *const c_char,
        dtype: i32,
        shape: *const i64,
        rank: usize,
        out: *mut *mut Tensor,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_tensor_describe(
        tensor: *const Tensor,
        out: *mut TensorInfo,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_tensor_data(
        tensor: *const Tensor,
        dtype: i32,
        data: *mut *const c_void,
        count: *mut usize,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_tensor_writable_data(
        tensor: *const Tensor,
        dtype: i32,
        data: *mut *mut c_void,
        count: *mut usize,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_bundle_create(out: *mut *mut Bundle, error: *mut Error) -> i32;
    pub fn tensorhop_bundle_add(
        bundle: *mut Bundle,
        name: *const c_char,
        tensor: *mut *mut Tensor,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_bundle_find(
        bundle: *const Bundle,
        name: *const c_char,
        out: *mut *mut Tensor,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_server_open(
        pool: *const Pool,
        service: *const c_char,
        options: *const c_void,
        out: *mut *mut Server,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_server_accept(
        server: *const Server,
        wait_ns: i64,
        out_call: *mut *mut Call,
        out_request: *mut *mut Bundle,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_call_parameter(
        call: *const Call,
        name: *const c_char,
        kind: i32,
        out: *mut Parameter,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_call_reply(
        call: *const Call,
        reply: *mut *mut Bundle,
        error: *mut Error,
    ) -> i32;
    pub fn tensorhop_call_fail(
        call: *const Call,
        code: i32,
        why: *const c_char,
        error: *mut Error,
    ) -> i32;
}
