//! What one file has of an unwinder.

use super::throws::{RAISE, failure_exits};
use crate::detector::symbolize::Binary;
use crate::detector::trace::{Unit, UnwinderKind};

/// The function that most JITs call.
pub const REGISTER_FRAME: &str = "__register_frame";

/// What a function of an unwinder does with its first argument.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Registers(Unit),
    /// The argument is an array of pointers to tables.
    RegistersArray,
    Withdraws,
    /// It takes no table, and walks the stack.
    Unwinds,
    /// It is no function's start, but a place at which a throw has failed.
    Fails,
}

/// A function comes before those that it calls.
const LIBGCC: [(&str, Entry); 9] = [
    (REGISTER_FRAME, Entry::Registers(Unit::Section)),
    ("__register_frame_info", Entry::Registers(Unit::Section)),
    ("__register_frame_info_bases", Entry::Registers(Unit::Section)),
    ("__register_frame_table", Entry::RegistersArray),
    ("__register_frame_info_table", Entry::RegistersArray),
    ("__register_frame_info_table_bases", Entry::RegistersArray),
    ("__deregister_frame", Entry::Withdraws),
    ("__deregister_frame_info", Entry::Withdraws),
    ("__deregister_frame_info_bases", Entry::Withdraws),
];

const LIBUNWIND: [(&str, Entry); 6] = [
    (REGISTER_FRAME, Entry::Registers(Unit::Fde)),
    ("__unw_add_dynamic_fde", Entry::Registers(Unit::Fde)),
    ("__unw_add_dynamic_eh_frame_section", Entry::Registers(Unit::Section)),
    ("__deregister_frame", Entry::Withdraws),
    ("__unw_remove_dynamic_eh_frame_section", Entry::Withdraws),
    ("__unw_remove_dynamic_fde", Entry::Withdraws),
];

const UNWINDING: [&str; 3] = [RAISE, "_Unwind_Backtrace", "_Unwind_ForcedUnwind"];

/// A static libgcc 13 or later has one of these, and a shared one has the version of that release.
const TREE_FUNCTIONS: [&str; 3] = ["btree_release_tree_recursively", "btree_allocate_node", "btree_destroy"];
const VERSION_13: &str = "GCC_13.0.0";

pub fn kind_of(binary: &Binary) -> Option<UnwinderKind> {
    let has = |name: &str| binary.address_of(name).is_some();
    if has("__unw_add_dynamic_fde") {
        return Some(UnwinderKind::Libunwind);
    }
    // A linker drops the functions that a program does not call, but any way to register leads to one of these.
    if !(has("__register_frame_info_bases") || has("__register_frame_info") || has(REGISTER_FRAME)) {
        return None;
    }
    // Anything else with these names is a wrapper, and the unwinder behind it is watched in its own right.
    if !has("_Unwind_Find_FDE") {
        return None;
    }
    let has_tree = has(VERSION_13) || TREE_FUNCTIONS.into_iter().any(has);
    Some(if has_tree { UnwinderKind::NewLibgcc } else { UnwinderKind::OldLibgcc })
}

/// Addresses are as the file counts them.
pub struct UnwinderSymbols {
    pub kind: UnwinderKind,
    pub entries: Vec<(u64, Entry)>,
}

impl UnwinderSymbols {
    pub fn of(binary: &Binary) -> Option<Self> {
        // A wrapper, such as a sanitizer's, has only the first of these.
        let has = |name| binary.address_of(name).is_some();
        let is_unwinder = || [RAISE, "_Unwind_Resume", "_Unwind_GetIP"].into_iter().all(has) && !has(REGISTER_FRAME);
        let kind = kind_of(binary).or_else(|| is_unwinder().then_some(UnwinderKind::WithoutRegistration))?;
        let own = match kind {
            UnwinderKind::OldLibgcc | UnwinderKind::NewLibgcc => &LIBGCC[..],
            UnwinderKind::Libunwind => &LIBUNWIND,
            UnwinderKind::WithoutRegistration => &[],
        };
        let names = own.iter().copied().chain(UNWINDING.map(|name| (name, Entry::Unwinds)));
        let functions = names.filter_map(|(name, entry)| Some((binary.address_of(name)?, entry)));
        let exits = failure_exits(binary).into_iter().map(|exit| (exit, Entry::Fails));
        Some(Self { kind, entries: functions.chain(exits).collect() })
    }
}
