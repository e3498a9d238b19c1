//! The process's registry.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::slice;

use inner::{Key, Registry, image};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

use crate::status::{CallError, Status, guard};

/// A place for a result, which may be null.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// `jitsan_image`.
#[repr(C)]
struct Image {
    data: *const u8,
    size: usize,
    addresses: *const u64,
    address_count: usize,
}

/// `jitsan_loaded`.
#[repr(C)]
struct LoadResult {
    key: u64,
    reused: u64,
    evicted: usize,
}

/// A copy of the image with its sections' addresses filled in.
///
/// # Safety
///
/// Its pointers must be null, or lead to as much as it says.
unsafe fn copy(image: Option<&Image>) -> Result<Box<[u8]>, CallError> {
    let image = image.filter(|image| !image.data.is_null()).ok_or(CallError::Argument("the image is null"))?;
    let mut bytes = Vec::new();
    if image.size == 0 || bytes.try_reserve_exact(image.size).is_err() {
        return Err(CallError::Argument("the image is empty, or too large to copy"));
    }
    // SAFETY: the caller guarantees that `data` points to `size` readable bytes.
    bytes.extend_from_slice(unsafe { slice::from_raw_parts(image.data, image.size) });
    if image.address_count > 0 {
        let sections =
            sections(&mut bytes).ok_or(CallError::Argument("only a 64-bit ELF object can take addresses"))?;
        if image.addresses.is_null() || image.address_count != sections.len() {
            return Err(CallError::Argument("there must be one address for each of the object's sections"));
        }
        // SAFETY: the caller guarantees that `addresses` points to `address_count` addresses.
        let addresses = unsafe { slice::from_raw_parts(image.addresses, image.address_count) };
        for (section, &address) in sections.iter_mut().zip(addresses) {
            if address != 0 && section.sh_flags(LE).contains(elf::SHF_ALLOC) {
                section.sh_addr.set(LE, address);
            }
        }
    }
    Ok(bytes.into())
}

fn sections(object: &mut [u8]) -> Option<&mut [elf::SectionHeader64<LE>]> {
    let header = elf::FileHeader64::<LE>::parse(&*object).ok()?;
    let (start, count) = (header.e_shoff(LE) as usize, header.section_headers(LE, &*object).ok()?.len());
    Some(object::pod::slice_from_bytes_mut(object.get_mut(start..)?, count).ok()?.0)
}

fn register(key: Out<'_, u64>, image: impl FnOnce() -> Result<Box<[u8]>, CallError>) -> Status {
    guard(|| {
        let key = key.ok_or(CallError::Argument("the place for the key is null"))?.write(0);
        *key = Registry::global().register(image()?)?.into_key().to_bits();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_register(image: Option<&Image>, key: Out<'_, u64>) -> Status {
    // SAFETY: `jitsan.h` requires that the image's pointers lead to as much as it says.
    register(key, || unsafe { copy(image) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_register_function(
    name: *const c_char,
    code: usize,
    size: usize,
    key: Out<'_, u64>,
) -> Status {
    register(key, || {
        let end = code.checked_add(size).filter(|_| !name.is_null() && code != 0 && size != 0);
        let end = end.ok_or(CallError::Argument("a function needs a name, an address and a size"))?;
        // SAFETY: the header asks for a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        Ok(image::for_function(&name, code as u64..end as u64).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_unregister(key: u64) -> Status {
    guard(|| Ok(Registry::global().unregister(Key::from_bits(key))?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jitsan_notify_object_loaded(
    address: u64,
    image: Option<&Image>,
    out: Out<'_, LoadResult>,
) -> Status {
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

#[unsafe(no_mangle)]
extern "C" fn jitsan_notify_freeing_object(address: u64) -> Status {
    guard(|| Ok(Registry::global().notify_freeing_object(address).map(drop)?))
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_count() -> usize {
    Registry::global().len()
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_verify() -> Status {
    guard(|| Ok(Registry::global().verify()?))
}
