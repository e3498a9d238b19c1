//! What the explanation of any fault depends on, and what it consists of.

/// What has been seen of the program besides the fault, so that the fix does not advise what it does or lacks.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// It has LLVM's `JITLoaderGDB`.
    pub has_jit_loader: bool,
    /// The entry at fault was loaded by one of LLVM's engines, through a listener that is registered with it.
    pub listener_is_attached: bool,
    /// The unwind table at fault was registered by RuntimeDyld's memory manager.
    pub is_runtime_dylds: bool,
}

/// A fault in words.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub message: String,
    /// What led to it, where that is known.
    pub reason: Option<&'static str>,
    pub effect: String,
    pub fix: String,
}

pub fn say(message: String, effect: &str, fix: &str) -> Explanation {
    Explanation { message, reason: None, effect: effect.to_owned(), fix: fix.to_owned() }
}
