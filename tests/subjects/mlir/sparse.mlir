#sparse = #sparse_tensor.encoding<{ map = (i) -> (i : compressed) }>
func.func @main() -> f32 {
  %dense = arith.constant dense<[0.0, 2.0, 0.0, 4.0]> : tensor<4xf32>
  %v = sparse_tensor.convert %dense : tensor<4xf32> to tensor<4xf32, #sparse>
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}
      ins(%v : tensor<4xf32, #sparse>) outs(%zero : tensor<f32>) {
  ^bb0(%x: f32, %so_far: f32):
    %next = arith.addf %x, %so_far : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  %r = tensor.extract %sum[] : tensor<f32>
  return %r : f32
}
// RESULT: f32
// EXPECT: 6.000000e+00
// FIRST: sparsifier
