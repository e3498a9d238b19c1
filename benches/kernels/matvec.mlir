// A matrix times a vector, on the heap.
memref.global constant @matrix : memref<16x16xi32> = dense<3>

func.func @main() -> i32 {
  %matrix = memref.get_global @matrix : memref<16x16xi32>
  %x = memref.alloc() : memref<16xi32>
  %y = memref.alloc() : memref<16xi32>
  %two = arith.constant 2 : i32
  linalg.fill ins(%two : i32) outs(%x : memref<16xi32>)
  linalg.fill ins(%two : i32) outs(%y : memref<16xi32>)
  linalg.matvec ins(%matrix, %x : memref<16x16xi32>, memref<16xi32>) outs(%y : memref<16xi32>)
  %result = affine.load %y[5] : memref<16xi32>
  memref.dealloc %x : memref<16xi32>
  memref.dealloc %y : memref<16xi32>
  return %result : i32
}
