// Counts pseudo-random numbers into sixteen bins.
memref.global @bins : memref<16xi32> = dense<0>

func.func @main() -> i32 {
  %bins = memref.get_global @bins : memref<16xi32>
  %one = arith.constant 1 : i32
  %factor = arith.constant 1103515245 : i32
  %shift = arith.constant 28 : i32
  affine.for %i = 0 to 1000 iter_args(%state = %one) -> i32 {
    %scaled = arith.muli %state, %factor : i32
    %next = arith.addi %scaled, %one : i32
    %top = arith.shrui %next, %shift : i32
    %bin = arith.index_cast %top : i32 to index
    %count = memref.load %bins[%bin] : memref<16xi32>
    %more = arith.addi %count, %one : i32
    memref.store %more, %bins[%bin] : memref<16xi32>
    affine.yield %next : i32
  }
  %result = affine.load %bins[7] : memref<16xi32>
  return %result : i32
}
