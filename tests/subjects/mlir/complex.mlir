func.func @main() -> f32 {
  %z = complex.constant [2.0 : f32, 1.0 : f32] : complex<f32>
  %square = complex.mul %z, %z : complex<f32>
  %r = complex.abs %square : complex<f32>
  return %r : f32
}
// RESULT: f32
// EXPECT: 5.000000e+00
