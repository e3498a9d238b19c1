func.func @matmul(%A: memref<4x8xf32>, %B: memref<8x4xf32>, %C: memref<4x4xf32>) attributes {llvm.emit_c_interface} {
  linalg.matmul ins(%A, %B : memref<4x8xf32>, memref<8x4xf32>) outs(%C : memref<4x4xf32>)
  return
}
func.func @main() -> i32 {
  %A = memref.alloc() : memref<4x8xf32>
  %B = memref.alloc() : memref<8x4xf32>
  %C = memref.alloc() : memref<4x4xf32>
  %two = arith.constant 2.0 : f32
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%two : f32) outs(%A : memref<4x8xf32>)
  linalg.fill ins(%two : f32) outs(%B : memref<8x4xf32>)
  linalg.fill ins(%zero : f32) outs(%C : memref<4x4xf32>)
  call @matmul(%A, %B, %C) : (memref<4x8xf32>, memref<8x4xf32>, memref<4x4xf32>) -> ()
  %i = arith.constant 3 : index
  %corner = memref.load %C[%i, %i] : memref<4x4xf32>
  memref.dealloc %A : memref<4x8xf32>
  memref.dealloc %B : memref<8x4xf32>
  memref.dealloc %C : memref<4x4xf32>
  %r = arith.fptosi %corner : f32 to i32
  return %r : i32
}
// RESULT: i32
// EXPECT: 32
