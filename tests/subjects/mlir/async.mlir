func.func @main() -> i32 {
  %first, %six = async.execute -> !async.value<i32> {
    %six = arith.constant 6 : i32
    async.yield %six : i32
  }
  %second, %product = async.execute [%first] (%six as %x: !async.value<i32>) -> !async.value<i32> {
    %seven = arith.constant 7 : i32
    %product = arith.muli %x, %seven : i32
    async.yield %product : i32
  }
  %r = async.await %product : !async.value<i32>
  return %r : i32
}
// RESULT: i32
// EXPECT: 42
// FIRST: async-to-async-runtime,async-runtime-ref-counting,convert-async-to-llvm
