llvm.func @main() -> f32 {
  %m = llvm.mlir.constant(dense<[1.0, 2.0, 3.0, 4.0]> : vector<4xf32>) : vector<4xf32>
  %square = llvm.intr.matrix.multiply %m, %m {lhs_rows = 2 : i32, lhs_columns = 2 : i32, rhs_columns = 2 : i32}
      : (vector<4xf32>, vector<4xf32>) -> vector<4xf32>
  %first = llvm.mlir.constant(0 : i32) : i32
  %r = llvm.extractelement %square[%first : i32] : vector<4xf32>
  llvm.return %r : f32
}
// RESULT: f32
// EXPECT: 7.000000e+00
