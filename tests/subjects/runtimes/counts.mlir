// JIT code for a profiler to find.
func.func @main() -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %end = arith.constant 200000000 : i64
  %result = scf.for %i = %zero to %end step %one iter_args(%so_far = %one) -> i64 : i64 {
    %product = arith.muli %so_far, %so_far : i64
    %next = arith.xori %product, %i : i64
    scf.yield %next : i64
  }
  return %result : i64
}
