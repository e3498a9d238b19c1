func.func @main() -> f32 {
  %a = arith.constant 10.0 : f32
  %b = arith.constant 4.0 : f32
  %r = arith.divf %a, %b : f32
  return %r : f32
}
// RESULT: f32
// EXPECT: 2.500000e+00
