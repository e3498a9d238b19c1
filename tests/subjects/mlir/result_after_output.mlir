func.func @main() -> i32 {
  vector.print str "printed before the result\n"
  %r = arith.constant -5 : i32
  return %r : i32
}
// RESULT: i32
// EXPECT: -5
