func.func private @printMemrefF32(memref<*xf32>) attributes {llvm.emit_c_interface}
memref.global "private" constant @grid : memref<2x3xf32> = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]>
func.func @main() {
  %grid = memref.get_global @grid : memref<2x3xf32>
  %right = memref.subview %grid[0, 1] [2, 2] [1, 1] : memref<2x3xf32> to memref<2x2xf32, strided<[3, 1], offset: 1>>
  %copy = memref.alloc() : memref<2x2xf32>
  memref.copy %right, %copy : memref<2x2xf32, strided<[3, 1], offset: 1>> to memref<2x2xf32>
  %any = memref.cast %copy : memref<2x2xf32> to memref<*xf32>
  %rank = memref.rank %any : memref<*xf32>
  vector.print %rank : index
  call @printMemrefF32(%any) : (memref<*xf32>) -> ()
  memref.dealloc %copy : memref<2x2xf32>
  return
}
// RESULT: void
// EXPECT: [5,   6]]
