"""Finalizes three modules together on stock MCJIT. It fills the gaps beside one module's code with the next one's."""

import llvmlite.binding as llvm


def function(name, section, stores):
    body = "store volatile i32 1, ptr %p\n" * stores
    return f'define void @{name}(ptr %p) uwtable section "{section}" {{\n{body}ret void }}\n'


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
machine = llvm.Target.from_default_triple().create_target_machine()
engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
for number in range(3):
    hot, cold = function(f"hot{number}", ".text.hot", 1), function(f"cold{number}", ".text.cold", 900)
    engine.add_module(llvm.parse_assembly(hot + cold))
engine.finalize_object()
