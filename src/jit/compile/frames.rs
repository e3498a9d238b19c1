//! Has code generation leave what debuggers and profilers need to get past a function's frame.

#![expect(unsafe_code, reason = "calls into LLVM")]

use inkwell::attributes::AttributeLoc;
use inkwell::module::{Linkage, Module};
use inkwell::values::{AsValueRef, FunctionValue};

use crate::jit::llvm::{self, sys};

/// A jitdump's frame rules lie just behind their function. This is enough for one with some fifty epilogues.
const ROOM: u32 = 512;

fn definitions<'a>(module: &Module<'a>) -> impl Iterator<Item = FunctionValue<'a>> {
    module.get_functions().filter(|function| function.count_basic_blocks() > 0)
}

/// LLVM leaves the rules out of a function that cannot throw, and a backtrace would then end there.
pub fn require_rules(module: &Module<'_>, frame_pointers: bool) {
    const AT_EVERY_INSTRUCTION: u64 = 2;
    let context = module.get_context();
    let rules = context.create_enum_attribute(llvm::attribute_kind("uwtable"), AT_EVERY_INSTRUCTION);
    let pointer = frame_pointers.then(|| context.create_string_attribute("frame-pointer", "all"));
    for function in definitions(module) {
        pointer.into_iter().chain([rules]).for_each(|it| function.add_attribute(AttributeLoc::Function, it));
    }
}

/// A private function has no symbol, and so could have no name in a profile.
pub fn name_private_functions(module: &Module<'_>) {
    for function in definitions(module).filter(|function| function.get_linkage() == Linkage::Private) {
        function.set_linkage(Linkage::Internal);
    }
}

/// LLVM can put room only ahead of a function, so an empty one in a section of its own follows the last.
pub fn spread_functions(module: &Module<'_>) {
    let context = module.get_context();
    let last = module.add_function("", context.void_type().fn_type(&[], false), Some(Linkage::Private));
    last.set_section(Some(".text.jitsan_room"));
    let builder = context.create_builder();
    builder.position_at_end(context.append_basic_block(last, ""));
    builder.build_unreachable().expect("the builder is in a block");
    last.add_attribute(AttributeLoc::Function, context.create_enum_attribute(llvm::attribute_kind("nounwind"), 0));

    let room = context.i8_type().array_type(ROOM).const_zero();
    // A program may rely on the layout of a section of its own.
    let is_plain =
        |function: &FunctionValue<'_>| function.get_section().is_none_or(|it| it.to_bytes().starts_with(b".text"));
    for function in definitions(module).filter(|it| is_plain(it) && it.as_global_value().get_alignment() <= ROOM) {
        // SAFETY: the function and the constant are alive, and are of one context.
        unsafe {
            if sys::core::LLVMHasPrefixData(function.as_value_ref()) == 0 {
                sys::core::LLVMSetPrefixData(function.as_value_ref(), room.as_value_ref());
            }
        }
    }
}
