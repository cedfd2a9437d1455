// Two dense layers with a ReLU between them, for any number of rows.
#each = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>
func.func @mlp(%x: tensor<?x3xf32>) -> tensor<?x2xf32> {
  %w1 = arith.constant dense<[[1.0, 0.0, -1.0, 2.0], [0.0, 1.0, -1.0, 0.5], [1.0, -2.0, 0.0, 1.0]]> : tensor<3x4xf32>
  %b1 = arith.constant dense<[0.5, 1.0, 4.0, -1.0]> : tensor<4xf32>
  %w2 = arith.constant dense<[[1.0, 0.0], [2.0, 1.0], [0.0, -1.0], [1.0, 0.5]]> : tensor<4x2xf32>
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x3xf32>

  %e1 = tensor.empty(%rows) : tensor<?x4xf32>
  %z1 = linalg.fill ins(%zero : f32) outs(%e1 : tensor<?x4xf32>) -> tensor<?x4xf32>
  %s1 = linalg.matmul ins(%x, %w1 : tensor<?x3xf32>, tensor<3x4xf32>)
                      outs(%z1 : tensor<?x4xf32>) -> tensor<?x4xf32>
  %h = linalg.generic {indexing_maps = [#each, #column, #each], iterator_types = ["parallel", "parallel"]}
      ins(%s1, %b1 : tensor<?x4xf32>, tensor<4xf32>) outs(%e1 : tensor<?x4xf32>) {
  ^bb0(%sum: f32, %bias: f32, %out: f32):
    %biased = arith.addf %sum, %bias : f32
    %relu = arith.maximumf %biased, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<?x4xf32>

  %e2 = tensor.empty(%rows) : tensor<?x2xf32>
  %z2 = linalg.fill ins(%zero : f32) outs(%e2 : tensor<?x2xf32>) -> tensor<?x2xf32>
  %y = linalg.matmul ins(%h, %w2 : tensor<?x4xf32>, tensor<4x2xf32>)
                     outs(%z2 : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
