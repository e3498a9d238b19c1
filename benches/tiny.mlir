func.func @main() -> i32 attributes {llvm.emit_c_interface} {
  %answer = arith.constant 42 : i32
  return %answer : i32
}
