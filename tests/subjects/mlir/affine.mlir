func.func @main() -> i64 {
  %zero = arith.constant 0 : i64
  %sum = affine.for %i = 0 to 10 iter_args(%so_far = %zero) -> i64 {
    %n = arith.index_cast %i : index to i64
    %square = arith.muli %n, %n : i64
    %next = arith.addi %so_far, %square : i64
    affine.yield %next : i64
  }
  return %sum : i64
}
// RESULT: i64
// EXPECT: 285
