//! LLVM's own command-line options, which its tools take beside theirs.

#![expect(unsafe_code, reason = "calls into LLVM")]

use super::options::Error;
use crate::jit::llvm;

/// Whether LLVM's option of this name needs a value, if there is such an option.
pub fn needs_value(name: &str) -> Option<bool> {
    // SAFETY: the name is a C string.
    let arity = unsafe { llvm::jitsan_option_arity(llvm::c_name(name).as_ptr()) };
    (arity >= 0).then_some(arity > 0)
}

/// Sets options for the whole process, before it has other threads.
pub fn apply(words: &[String]) -> Result<(), Error> {
    if words.is_empty() {
        return Ok(());
    }
    let words: Vec<_> = ["LLVM"].into_iter().chain(words.iter().map(String::as_str)).map(llvm::c_name).collect();
    // Some options keep pointers into their words.
    let words: Vec<_> = words.leak().iter().map(|word| word.as_ptr()).collect();
    // SAFETY: there are this many C strings, and a message is ours.
    let complaint = unsafe {
        let complaint = llvm::jitsan_parse_options(words.len() as i32, words.as_ptr());
        (!complaint.is_null()).then(|| llvm::take_message(complaint))
    };
    complaint.map_or(Ok(()), |why| {
        Err(Error::Usage(format!("LLVM has refused one of its options. {why}").trim_end().to_owned()))
    })
}
