memref.global @input : memref<f32> = dense<3.14159>
func.func @main() {
  %m = memref.get_global @input : memref<f32>
  %x = memref.load %m[] : memref<f32>
  %b = arith.truncf %x : f32 to bf16
  vector.print %b : bf16
  %square = arith.mulf %b, %b : bf16
  vector.print %square : bf16
  %h = arith.truncf %x : f32 to f16
  %twice = arith.addf %h, %h : f16
  vector.print %twice : f16
  return
}
// RESULT: void
// EXPECT: 3.14062
