memref.global "private" @counter : memref<i32> = dense<100>
memref.global @scratch : memref<100000xi32> = uninitialized
func.func private @bump() -> i32 {
  %m = memref.get_global @counter : memref<i32>
  %old = memref.load %m[] : memref<i32>
  %one = arith.constant 1 : i32
  %new = arith.addi %old, %one : i32
  memref.store %new, %m[] : memref<i32>
  return %new : i32
}
func.func @main() -> i32 {
  %a = call @bump() : () -> i32
  %b = call @bump() : () -> i32
  %c = call @bump() : () -> i32
  %far = arith.constant 99999 : index
  %m = memref.get_global @scratch : memref<100000xi32>
  memref.store %c, %m[%far] : memref<100000xi32>
  %r = memref.load %m[%far] : memref<100000xi32>
  return %r : i32
}
// RESULT: i32
// EXPECT: 103
