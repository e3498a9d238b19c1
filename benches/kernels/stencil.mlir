// Ten steps of heat diffusion along a rod.
memref.global @rod : memref<64xf64> = dense<1.0>

func.func @main() -> i32 {
  %rod = memref.get_global @rod : memref<64xf64>
  %hot = arith.constant 9000.0 : f64
  %third = arith.constant 0.333 : f64
  affine.store %hot, %rod[0] : memref<64xf64>
  affine.for %step = 0 to 10 {
    affine.for %i = 1 to 63 {
      %left = affine.load %rod[%i - 1] : memref<64xf64>
      %here = affine.load %rod[%i] : memref<64xf64>
      %right = affine.load %rod[%i + 1] : memref<64xf64>
      %two = arith.addf %left, %here : f64
      %three = arith.addf %two, %right : f64
      %mean = arith.mulf %three, %third : f64
      affine.store %mean, %rod[%i] : memref<64xf64>
    }
  }
  %probe = affine.load %rod[3] : memref<64xf64>
  %result = arith.fptosi %probe : f64 to i32
  return %result : i32
}
