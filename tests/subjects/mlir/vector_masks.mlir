memref.global "private" constant @five : memref<5xi32> = dense<[1, 2, 3, 4, 5]>
func.func @main() {
  %m = memref.get_global @five : memref<5xi32>
  %three = arith.constant 3 : index
  %pad = arith.constant -1 : i32
  %v = vector.transfer_read %m[%three], %pad : memref<5xi32>, vector<4xi32>
  vector.print %v : vector<4xi32>
  return
}
// RESULT: void
// EXPECT: ( 4, 5, -1, -1 )
