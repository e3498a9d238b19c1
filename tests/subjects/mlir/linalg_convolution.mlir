func.func @main() -> f32 {
  %image = memref.alloca() : memref<5x5xf32>
  %kernel = memref.alloca() : memref<3x3xf32>
  %out = memref.alloca() : memref<3x3xf32>
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %two = arith.constant 2.0 : f32
  linalg.fill ins(%two : f32) outs(%image : memref<5x5xf32>)
  linalg.fill ins(%one : f32) outs(%kernel : memref<3x3xf32>)
  linalg.fill ins(%zero : f32) outs(%out : memref<3x3xf32>)
  linalg.conv_2d ins(%image, %kernel : memref<5x5xf32>, memref<3x3xf32>) outs(%out : memref<3x3xf32>)
  %i = arith.constant 2 : index
  %r = memref.load %out[%i, %i] : memref<3x3xf32>
  return %r : f32
}
// RESULT: f32
// EXPECT: 1.800000e+01
