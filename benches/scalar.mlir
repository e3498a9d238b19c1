// A dozen integer operations, so that the cost of the call itself shows.
llvm.mlir.global internal constant @seed("seed") : !llvm.array<4 x i8>

func.func @main() -> i32 {
  %address = llvm.mlir.addressof @seed : !llvm.ptr
  %0 = llvm.load volatile %address {alignment = 1} : !llvm.ptr -> i32
  %shift = arith.constant 7 : i32
  %1 = arith.shrui %0, %shift : i32
  %2 = arith.xori %1, %0 : i32
  %3 = arith.muli %2, %0 : i32
  %4 = arith.shrui %3, %shift : i32
  %5 = arith.xori %4, %3 : i32
  %6 = arith.muli %5, %0 : i32
  %7 = arith.shrui %6, %shift : i32
  %8 = arith.xori %7, %6 : i32
  %9 = arith.muli %8, %0 : i32
  %10 = arith.shrui %9, %shift : i32
  %11 = arith.xori %10, %9 : i32
  %12 = arith.muli %11, %0 : i32
  return %12 : i32
}
