//! Shares a large module out, so that several threads can optimise and compile it at once.
//!
//! A walk from the exported functions down through their callees is cut into stretches of equal size, so that most
//! calls stay in one share. Each share also sees the others' small functions and constants, as under ThinLTO.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::collections::{HashMap, HashSet};
use std::ptr;

use inkwell::module::Module;
use sys::comdat::{LLVMGetComdat, LLVMSetComdat};
use sys::core::*;
use sys::prelude::{LLVMModuleRef, LLVMValueRef};
use sys::{LLVMLinkage, LLVMVisibility};

use super::merge::PROMOTED;
use super::references::References;
use crate::jit::llvm::sys;
use crate::jit::source::globals::{self, Global};

/// A share of fewer instructions is not worth the copying of the module.
const SMALLEST_SHARE: usize = 20_000;

/// A function of more instructions is seldom inlined, so other shares do not see its body.
const LARGEST_COPY: usize = 100;

unsafe extern "C" {
    fn jitsan_make_declaration(value: LLVMValueRef);
    fn jitsan_keep_own_variables(module: LLVMModuleRef, keeps_constants: bool);
}

/// A definition.
struct Node<'a> {
    global: Global<'a>,
    instructions: usize,
    /// The definitions that it refers to.
    uses: Vec<usize>,
    /// Whether it must be in the first share, with the others that must.
    is_pinned: bool,
    /// Whether a share that does not define it may refer to it.
    is_crossing: bool,
}

/// It gives `None` if the module has assembly, which may name any symbol or label, and may count on being inlined.
fn graph<'a>(module: &'a Module<'_>) -> Option<Vec<Node<'a>>> {
    // SAFETY: the module is alive.
    let has_ifunc = !unsafe { LLVMGetFirstGlobalIFunc(module.as_mut_ptr()) }.is_null();
    if has_ifunc || globals::has_module_assembly(module) {
        return None;
    }
    let (external, definitions): (Vec<_>, Vec<_>) = globals::all(module).into_iter().partition(|it| it.is_external());
    let indices: HashMap<_, _> = definitions.iter().enumerate().map(|(index, it)| (it.raw(), index)).collect();
    let uses = |found: &References<'_>| {
        Vec::from_iter(found.globals.iter().rev().filter_map(|it| indices.get(&it.raw()).copied()))
    };
    let (mut nodes, mut pinned, mut comdats) = (Vec::new(), Vec::new(), HashMap::new());
    for (index, global) in definitions.iter().copied().enumerate() {
        let (found, raw) = (References::of(global), global.raw());
        if found.has_assembly {
            return None;
        }
        // SAFETY: the value is alive, and only a global object is asked for its comdat.
        let (comdat, has_section) = unsafe {
            ((!LLVMIsAGlobalObject(raw).is_null()).then(|| LLVMGetComdat(raw)), !LLVMGetSection(raw).is_null())
        };
        let uses = uses(&found);
        // An alias needs its aliasee, and a constructor its key.
        if comdat.is_none() || global.linkage() == LLVMLinkage::LLVMAppendingLinkage {
            pinned.extend(uses.iter().chain([&index]));
        }
        if let Some(other) = comdat.filter(|it| !it.is_null()).and_then(|comdat| comdats.insert(comdat, index)) {
            pinned.extend([other, index]);
        }
        let is_pinned = found.has_label || has_section || global.is_thread_local() || global.has_labels();
        nodes.push(Node { global, instructions: found.size, uses, is_pinned, is_crossing: false });
    }
    pinned.into_iter().for_each(|index: usize| nodes[index].is_pinned = true);
    // Every share keeps the bodies that are `available_externally`, and may inline them.
    for used in external.into_iter().flat_map(|global| uses(&References::of(global))) {
        nodes[used].is_crossing = true;
    }
    Some(nodes)
}

/// Which share defines each node.
fn owners(nodes: &[Node<'_>], count: usize, total: usize) -> Vec<usize> {
    let mut owners = vec![None; nodes.len()];
    let mut done: usize = nodes.iter().filter(|node| node.is_pinned).map(|node| node.instructions).sum();
    let mut waiting: Vec<_> = (0..nodes.len()).rev().filter(|&index| !nodes[index].global.is_local()).collect();
    while let Some(index) = waiting.pop() {
        let node = &nodes[index];
        if owners[index].is_none() {
            owners[index] = Some(if node.is_pinned { 0 } else { (done * count / total).min(count - 1) });
            done += if node.is_pinned { 0 } else { node.instructions };
            waiting.extend(node.uses.iter().rev());
        }
    }
    owners.into_iter().map(Option::unwrap_or_default).collect()
}

/// Whether the optimiser of another share should see what this is.
fn is_worth_copying(node: &Node<'_>) -> bool {
    !node.is_pinned
        && (node.global.is_fixed_constant()
            || (node.global.can_be_inlined() && (node.instructions <= LARGEST_COPY || node.global.is_always_inlined())))
}

fn promote(local: Global<'_>) {
    // The assembler would keep no symbol for a name that begins so.
    local.rename(&format!("{}{PROMOTED}", local.name().trim_start_matches(".L")));
    local.set_linkage(LLVMLinkage::LLVMExternalLinkage);
    // SAFETY: the value is alive.
    unsafe { LLVMSetVisibility(local.raw(), LLVMVisibility::LLVMHiddenVisibility) };
}

/// What one thread compiles.
pub struct Share {
    is_first: bool,
    /// The names of the values that it defines, and of those that it may look into.
    own: HashSet<String>,
    copies: HashSet<String>,
}

/// Makes the local values global that several shares need. It changes nothing unless it gives two or more.
pub fn share_out(module: &Module<'_>, at_most: usize, is_optimised: bool) -> Option<Vec<Share>> {
    let mut nodes = graph(module)?;
    let total = nodes.iter().map(|node| node.instructions).sum();
    let count = Some(at_most.min(total / SMALLEST_SHARE)).filter(|&count| count > 1)?;
    let owners = owners(&nodes, count, total);
    let own = |share: usize| (0..).zip(&owners).filter(move |&(_, &it)| it == share).map(|(index, _)| index);

    let mut copies = vec![Vec::new(); count];
    for (share, copies) in copies.iter_mut().enumerate() {
        let (mut waiting, mut foreign) = (Vec::<usize>::from_iter(own(share)), HashSet::new());
        while let Some(user) = waiting.pop() {
            for &used in nodes[user].uses.iter().filter(|&&used| owners[used] != share && foreign.insert(used)) {
                if is_optimised && is_worth_copying(&nodes[used]) {
                    copies.push(used);
                    waiting.push(used);
                }
            }
        }
        for used in foreign {
            nodes[used].is_crossing = true;
        }
    }
    for (index, node) in nodes.iter().enumerate() {
        // Shares know each other's values by name.
        if node.global.name().is_empty() {
            node.global.rename(&format!("unnamed.{index}"));
        }
        if node.is_crossing && node.global.is_local() {
            promote(node.global);
        }
    }
    let names = |indices: &[usize]| indices.iter().map(|&index| nodes[index].global.name()).collect();
    let share = |(share, copies): (usize, &Vec<usize>)| Share {
        is_first: share == 0,
        own: names(&Vec::from_iter(own(share))),
        copies: names(copies),
    };
    Some(copies.iter().enumerate().map(share).collect())
}

impl Share {
    /// Takes the other shares' definitions out of a copy of the module.
    pub fn keep_in(&self, module: &Module<'_>) {
        let is_foreign = |global: &Global<'_>| !global.is_external() && !self.own.contains(&global.name());
        let foreign = globals::all(module).into_iter().filter(is_foreign);
        let (copies, others): (Vec<_>, Vec<_>) = foreign.partition(|it| self.copies.contains(&it.name()));
        // SAFETY: the module and its values are alive, and none is used once it has been made a declaration.
        unsafe {
            for copy in copies {
                copy.set_linkage(LLVMLinkage::LLVMAvailableExternallyLinkage);
                LLVMSetComdat(copy.raw(), ptr::null_mut());
            }
            for other in others {
                jitsan_make_declaration(other.raw());
            }
            jitsan_keep_own_variables(module.as_mut_ptr(), self.is_first);
        }
    }
}
