memref.global @input : memref<f64> = dense<0.5>
func.func @main() {
  %m = memref.get_global @input : memref<f64>
  %x = memref.load %m[] : memref<f64>
  %a = math.tanh %x : f64
  %b = math.exp %x : f64
  %c = math.erf %x : f64
  %d = math.powf %b, %c : f64
  %e = math.cbrt %d : f64
  vector.print %a : f64
  vector.print %e : f64
  return
}
// RESULT: void
// EXPECT: 0.4621
