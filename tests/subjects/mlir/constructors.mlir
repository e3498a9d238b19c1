llvm.mlir.global_ctors ctors = [@late, @early], priorities = [200 : i32, 100 : i32], data = [#llvm.zero, #llvm.zero]
llvm.mlir.global_dtors dtors = [@late, @end, @early], priorities = [9 : i32, 5 : i32, 5 : i32],
    data = [#llvm.zero, #llvm.zero, #llvm.zero]
llvm.func @early() {
  vector.print str "early "
  llvm.return
}
llvm.func @late() {
  vector.print str "late "
  llvm.return
}
llvm.func @main() {
  vector.print str "main "
  llvm.return
}
llvm.func @end() {
  vector.print str "end"
  llvm.return
}
// RESULT: void
// EXPECT: early late main endearly late
