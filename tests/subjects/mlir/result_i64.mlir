func.func private @factorial(%n: i64) -> i64 {
  %one = arith.constant 1 : i64
  %done = arith.cmpi sle, %n, %one : i64
  %r = scf.if %done -> i64 {
    scf.yield %one : i64
  } else {
    %less = arith.subi %n, %one : i64
    %rest = func.call @factorial(%less) : (i64) -> i64
    %product = arith.muli %n, %rest : i64
    scf.yield %product : i64
  }
  return %r : i64
}
func.func @main() -> i64 {
  %n = arith.constant 20 : i64
  %r = call @factorial(%n) : (i64) -> i64
  return %r : i64
}
// RESULT: i64
// EXPECT: 2432902008176640000
