//! `jitsan_describe`. Pointers that are not null must be what `jitsan.h` says.

#![expect(unsafe_code, reason = "called from C")]

use std::ffi::{CStr, c_char};

use super::registry::{Image, Out, array, copy, issue};
use super::status::{CallError, Status};
use crate::describe::{Description, Function};

/// `jitsan_function`.
#[repr(C)]
struct GivenFunction {
    name: *const c_char,
    code: usize,
    size: usize,
    file: *const c_char,
    /// Each `jitsan_line` is an offset and a number.
    lines: *const [u32; 2],
    line_count: usize,
}

/// `jitsan_description`.
#[repr(C)]
pub struct GivenDescription<'a> {
    module: *const c_char,
    functions: *const GivenFunction,
    function_count: usize,
    frame_rules: *const u8,
    frame_rules_size: usize,
    object: Option<&'a Image>,
    arena: usize,
    arena_size: usize,
    perf_map: bool,
    jitdump: bool,
}

unsafe fn text(text: *const c_char, if_null: &'static str) -> Result<String, CallError> {
    // SAFETY: the header asks for a C string.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    Ok(text.ok_or(CallError::Argument(if_null))?.to_string_lossy().into_owned())
}

fn range(start: usize, size: usize) -> Result<std::ops::Range<u64>, CallError> {
    Ok(start as u64..start.checked_add(size).ok_or(CallError::Argument("a size runs past the end of memory"))? as u64)
}

unsafe fn function(given: &GivenFunction) -> Result<Function, CallError> {
    // SAFETY: the caller keeps to the header, for the two strings and for the array.
    unsafe {
        let function = Function::new(text(given.name, "a function's name is null")?, range(given.code, given.size)?);
        match array(given.lines, given.line_count).ok_or(CallError::Argument("a function's lines are null"))? {
            [] => Ok(function),
            lines => Ok(function
                .lines(text(given.file, "a function has lines and no file")?, lines.iter().map(|&it| it.into()))),
        }
    }
}

unsafe fn description(given: &GivenDescription<'_>) -> Result<Description, CallError> {
    // SAFETY: the caller keeps to the header, for the string, the arrays and the object.
    unsafe {
        let module = text(given.module, "the module's name is null")?;
        let functions =
            array(given.functions, given.function_count).ok_or(CallError::Argument("the functions are null"))?;
        let description = match (given.object, functions) {
            (None, _) => Description::of_functions(
                module,
                functions.iter().map(|it| function(it)).collect::<Result<Vec<_>, _>>()?,
            ),
            (object, []) => Description::of_object(module, copy(object)?, &[]),
            _ => return Err(CallError::Argument("a description has functions or an object, and not both")),
        };
        let description =
            description.arena(range(given.arena, given.arena_size)?).perf_map(given.perf_map).jitdump(given.jitdump);
        match array(given.frame_rules, given.frame_rules_size).ok_or(CallError::Argument("the frame rules are null"))? {
            [] => Ok(description),
            table => Ok(description.frame_rules(table)),
        }
    }
}

pub unsafe fn describe(given: Option<&GivenDescription<'_>>, key: Out<'_, u64>) -> Status {
    // SAFETY: the header asks for all that `Description::register` does.
    issue(key, || Ok(unsafe { description(given.ok_or(CallError::Argument("the description is null"))?)?.register() }?))
}
