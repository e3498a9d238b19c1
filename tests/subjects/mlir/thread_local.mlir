llvm.mlir.global external thread_local @mine(9 : i32) : i32
llvm.func @main() -> i32 {
  %at = llvm.mlir.addressof @mine : !llvm.ptr
  %r = llvm.load %at : !llvm.ptr -> i32
  llvm.return %r : i32
}
// RESULT: i32
// EXPECT: 9
