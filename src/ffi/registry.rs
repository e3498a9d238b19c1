//! The functions of `jitsan.h` for the process's registry. Pointers that are not null must be what the header says.

#![expect(unsafe_code, reason = "called from C")]

use std::alloc::Layout;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::slice;

use super::status::{CallError, Status, guard};
use crate::{Key, Registration, Registry, elf, image};

/// A place for a result, which may be null.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// `jitsan_image`.
#[repr(C)]
pub struct Image {
    data: *const u8,
    size: usize,
    addresses: *const u64,
    address_count: usize,
}

/// `jitsan_loaded`.
#[repr(C)]
pub struct LoadResult {
    key: u64,
    reused: u64,
    evicted: usize,
}

/// A copy of the image with its sections' addresses filled in.
///
/// # Safety
///
/// Its pointers must be null, or lead to as much as it says.
pub(super) unsafe fn copy(image: Option<&Image>) -> Result<Box<[u8]>, CallError> {
    let image = image.filter(|image| !image.data.is_null()).ok_or(CallError::Argument("the image is null"))?;
    let mut bytes = Vec::new();
    if image.size == 0 || bytes.try_reserve_exact(image.size).is_err() {
        return Err(CallError::Argument("the image is empty, or too large to copy"));
    }
    // SAFETY: the caller guarantees that `data` points to `size` readable bytes.
    bytes.extend_from_slice(unsafe { slice::from_raw_parts(image.data, image.size) });
    if image.address_count > 0 {
        let missing = CallError::Argument("there must be one address for each of the object's sections");
        // SAFETY: the caller guarantees that `addresses` points to `address_count` addresses.
        let addresses = unsafe { array(image.addresses, image.address_count) }.ok_or(missing)?;
        elf::place(&mut bytes, addresses).map_err(CallError::Argument)?;
    }
    Ok(bytes.into())
}

/// It gives `None` if the elements are missing, or could not fit into memory.
///
/// # Safety
///
/// `start` must be null, or lead to `count` elements.
pub(super) unsafe fn array<'a, T>(start: *const T, count: usize) -> Option<&'a [T]> {
    if count == 0 {
        return Some(&[]);
    }
    // SAFETY: the caller guarantees that the elements are there.
    (!start.is_null() && Layout::array::<T>(count).is_ok()).then(|| unsafe { slice::from_raw_parts(start, count) })
}

/// Gives the caller the key of what `register` has registered, or 0.
pub(super) fn issue(key: Out<'_, u64>, register: impl FnOnce() -> Result<Registration, CallError>) -> Status {
    guard(|| {
        let key = key.ok_or(CallError::Argument("the place for the key is null"))?.write(0);
        *key = register()?.into_key().to_bits();
        Ok(())
    })
}

pub unsafe fn register(image: Option<&Image>, key: Out<'_, u64>) -> Status {
    // SAFETY: `jitsan.h` requires that the image's pointers lead to as much as it says.
    issue(key, || Ok(Registry::global().register(unsafe { copy(image) }?)?))
}

pub unsafe fn register_function(name: *const c_char, code: usize, size: usize, key: Out<'_, u64>) -> Status {
    issue(key, || {
        let end = code.checked_add(size).filter(|_| !name.is_null() && code != 0 && size != 0);
        let end = end.ok_or(CallError::Argument("a function needs a name, an address and a size"))?;
        // SAFETY: the header asks for a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        Ok(Registry::global().register(image::for_function(&name, code as u64..end as u64))?)
    })
}

pub fn unregister(key: u64) -> Status {
    guard(|| Ok(Registry::global().unregister(Key::from_bits(key))?))
}

pub unsafe fn notify_object_loaded(address: u64, image: Option<&Image>, out: Out<'_, LoadResult>) -> Status {
    guard(|| {
        // SAFETY: `jitsan.h` requires that the image's pointers lead to as much as it says.
        let loaded = Registry::global().notify_object_loaded(address, unsafe { copy(image)? })?;
        if let Some(out) = out {
            let reused = loaded.reused.map_or(0, Key::to_bits);
            out.write(LoadResult { key: loaded.key.to_bits(), reused, evicted: loaded.evicted.len() });
        }
        Ok(())
    })
}

pub fn notify_freeing_object(address: u64) -> Status {
    guard(|| Ok(Registry::global().notify_freeing_object(address).map(drop)?))
}

pub fn count() -> usize {
    Registry::global().len()
}

pub fn verify() -> Status {
    guard(|| Ok(Registry::global().verify()?))
}
