//! Bytecode, which MLIR's reader trusts.

use std::fs;

use jitsan::jit::Error;
use jitsan::mlir::{ExecutionEngine, Module};

use crate::support::*;

const TEXT: &str = r#"llvm.mlir.global internal constant @table(dense_resource<numbers> : tensor<2xf32>) : !llvm.array<2 x f32>
llvm.func @main() -> f32 {
  %0 = llvm.mlir.addressof @table : !llvm.ptr
  %1 = llvm.load %0 : !llvm.ptr -> f32
  %2 = llvm.fadd %1, %1 : f32
  llvm.return %2 : f32
}
{-# dialect_resources: { builtin: { numbers: "0x040000000000803F00000040" } } #-}
"#;

fn bytecode(text: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    write_files(&folder, &[("in.mlir", text)]);
    stdout(command(format!("mlir-opt-{LLVM}"), &["in.mlir", "--emit-bytecode", "-o", "out"]).current_dir(&folder));
    fs::read(folder.path().join("out")).unwrap()
}

#[test]
fn checking_keeps_resources_and_locations() {
    let whole = bytecode(TEXT);
    let objects = [Module::parse("m", &whole), unsafe { Module::parse_unchecked("m", &whole) }].map(|module| {
        let engine = ExecutionEngine::new(&module.unwrap().with_line_tables().unwrap()).unwrap();
        let mut result = 0_f32;
        unsafe { engine.invoke_packed("main", &mut [(&raw mut result).cast()]).unwrap() };
        assert_eq!(result, 2.0);
        engine.object().to_vec()
    });
    assert!(objects[0] == objects[1] && objects[0].windows(7).any(|name| name == b"in.mlir"));
}

#[test]
fn any_one_damaged_byte_is_survived() {
    let whole = bytecode(TEXT);
    let mut crashes = 0;
    for at in 4..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 7);
        if let Err(Error::Invalid { file, message, .. }) = Module::parse("damaged", damaged) {
            assert_eq!(file, "damaged");
            crashes += usize::from(message.contains("crashes or hangs"));
        }
    }
    assert!(crashes > 0);
}
