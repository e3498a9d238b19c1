// Enough arithmetic for the quality of the generated code to show.
memref.global @a : memref<128x128xf32> = dense<1.0>
memref.global @b : memref<128x128xf32> = dense<2.0>
memref.global @c : memref<128x128xf32> = uninitialized

func.func @main() -> i32 {
  %a = memref.get_global @a : memref<128x128xf32>
  %b = memref.get_global @b : memref<128x128xf32>
  %c = memref.get_global @c : memref<128x128xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<128x128xf32>)
  linalg.matmul ins(%a, %b : memref<128x128xf32>, memref<128x128xf32>) outs(%c : memref<128x128xf32>)
  %i = arith.constant 5 : index
  %element = memref.load %c[%i, %i] : memref<128x128xf32>
  %r = arith.fptosi %element : f32 to i32
  return %r : i32
}
