//! All that a backend on cranelift-jit needs for gdb, lldb, panics and perf.

use cranelift_codegen::gimli::{LittleEndian, write};
use cranelift_codegen::isa::unwind::UnwindInfo;
use cranelift_codegen::{CompiledCode, isa::TargetIsa};
use jitsan::describe::{Description, Function};

use crate::Result;

/// Describes a function that has been finalised at `start`. Its source locations are lines of `file`.
pub fn describe(name: &str, file: &str, start: u64, code: &CompiledCode, isa: &dyn TargetIsa) -> Result<Description> {
    let Some(UnwindInfo::SystemV(unwind)) = code.create_unwind_info(isa)? else { return Err("no frame rules".into()) };
    let (mut table, mut rules) = (write::FrameTable::default(), write::EhFrame(write::EndianVec::new(LittleEndian)));
    let cie = table.add_cie(isa.create_systemv_cie().ok_or("no CIE")?);
    table.add_fde(cie, unwind.to_fde(write::Address::Constant(start)));
    table.write_eh_frame(&mut rules)?;
    let located = code.buffer.get_srclocs_sorted().iter().filter(|it| !it.loc.is_default());
    let function = Function::new(name, start..start + code.code_buffer().len() as u64);
    let function = function.lines(file, located.map(|it| (it.start, it.loc.bits())));
    Ok(Description::of_functions(file, [function]).frame_rules(rules.slice()))
}
