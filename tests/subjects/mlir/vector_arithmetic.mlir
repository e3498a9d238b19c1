func.func @main() {
  %v = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : vector<4xf32>
  %f = vector.fma %v, %v, %v : vector<4xf32>
  vector.print %f : vector<4xf32>
  %sum = vector.reduction <add>, %f : vector<4xf32> into f32
  vector.print %sum : f32
  %outer = vector.outerproduct %v, %f : vector<4xf32>, vector<4xf32>
  %turned = vector.transpose %outer, [1, 0] : vector<4x4xf32> to vector<4x4xf32>
  vector.print %turned : vector<4x4xf32>
  return
}
// RESULT: void
// EXPECT: ( 2, 6, 12, 20 )
