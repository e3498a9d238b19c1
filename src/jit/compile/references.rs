//! What a definition refers to.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::collections::HashSet;

use sys::core::*;

use crate::jit::llvm::sys;
use crate::jit::source::globals::Global;

/// Those of a definition and of its instructions, also through constants.
#[derive(Default)]
pub struct References<'a> {
    pub globals: Vec<Global<'a>>,
    pub has_label: bool,
    pub has_assembly: bool,
    /// How many instructions it has.
    pub size: usize,
}

impl<'a> References<'a> {
    pub fn of(global: Global<'a>) -> Self {
        let (mut seen, mut users) = (HashSet::new(), global.instructions());
        let mut found = Self { size: users.len(), ..Self::default() };
        users.push(global.raw());
        while let Some(user) = users.pop() {
            // SAFETY: the user is alive, and so is each of its operands that is not null. They are of one module.
            unsafe {
                for operand in (0..LLVMGetNumOperands(user)).map(|index| LLVMGetOperand(user, index as u32)) {
                    if LLVMIsAConstant(operand).is_null() {
                        found.has_assembly |= !LLVMIsAInlineAsm(operand).is_null();
                    } else if !LLVMIsABlockAddress(operand).is_null() {
                        found.has_label = true;
                    } else if seen.insert(operand) {
                        if LLVMIsAGlobalValue(operand).is_null() {
                            users.push(operand);
                        } else {
                            found.globals.push(Global::new(operand));
                        }
                    }
                }
            }
        }
        found
    }
}
