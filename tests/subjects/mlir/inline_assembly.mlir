llvm.func @main() -> i32 {
  %seven = llvm.mlir.constant(7 : i32) : i32
  %r = llvm.inline_asm "leal 1($1), $0", "=r,r" %seven : (i32) -> i32
  llvm.return %r : i32
}
// RESULT: i32
// EXPECT: 8
