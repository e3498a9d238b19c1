// Fills two vectors, and takes their dot product.
func.func @main() -> i32 {
  %x = memref.alloca() : memref<256xf32>
  %y = memref.alloca() : memref<256xf32>
  %half = arith.constant 0.5 : f32
  affine.for %i = 0 to 256 {
    %n = arith.index_cast %i : index to i32
    %f = arith.sitofp %n : i32 to f32
    %g = arith.mulf %f, %half : f32
    affine.store %f, %x[%i] : memref<256xf32>
    affine.store %g, %y[255 - %i] : memref<256xf32>
  }
  %zero = arith.constant 0.0 : f32
  %dot = affine.for %i = 0 to 256 iter_args(%sum = %zero) -> f32 {
    %a = affine.load %x[%i] : memref<256xf32>
    %b = affine.load %y[%i] : memref<256xf32>
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    affine.yield %next : f32
  }
  %result = arith.fptosi %dot : f32 to i32
  return %result : i32
}
