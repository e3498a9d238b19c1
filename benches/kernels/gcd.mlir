// Adds up greatest common divisors, through a call.
func.func @gcd(%a: i32, %b: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %last:2 = scf.while (%x = %a, %y = %b) : (i32, i32) -> (i32, i32) {
    %more = arith.cmpi ne, %y, %zero : i32
    scf.condition(%more) %x, %y : i32, i32
  } do {
  ^bb0(%x: i32, %y: i32):
    %rest = arith.remui %x, %y : i32
    scf.yield %y, %rest : i32, i32
  }
  return %last#0 : i32
}

func.func @main() -> i32 {
  %zero = arith.constant 0 : i32
  %whole = arith.constant 360 : i32
  %result = affine.for %i = 1 to 200 iter_args(%sum = %zero) -> i32 {
    %n = arith.index_cast %i : index to i32
    %divisor = func.call @gcd(%whole, %n) : (i32, i32) -> i32
    %next = arith.addi %sum, %divisor : i32
    affine.yield %next : i32
  }
  return %result : i32
}
