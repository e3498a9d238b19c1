func.func @main() -> i32 {
  %from = arith.constant 0 : index
  %to = arith.constant 100 : index
  %step = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %sum = scf.parallel (%i) = (%from) to (%to) step (%step) init (%zero) -> i32 {
    %n = arith.index_cast %i : index to i32
    scf.reduce(%n : i32) {
    ^bb0(%a: i32, %b: i32):
      %c = arith.addi %a, %b : i32
      scf.reduce.return %c : i32
    }
  }
  return %sum : i32
}
// RESULT: i32
// EXPECT: 4950
// FIRST: convert-scf-to-openmp,canonicalize
