// Usage: two_locks [fixed] [ROUNDS]
//
// One thread loads and removes code on RuntimeDyld with the GDB listener. Another loads code on JITLink with
// enableDebuggerSupport. LLVM guards the one descriptor with two mutexes.
// Faulty: the threads rely on LLVM's locking.
// Fixed:  the program holds one lock of its own around both.

#include "llvm_subject.h"

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 50);
  auto *Gdb = CREATE_LISTENER();
  auto OnRuntimeDyld = makeRuntimeDyldJit([&](auto &Layer) { Layer.registerJITEventListener(*Gdb); });
  // Never destroyed: tearing JITLink down is another fault, which jitlink_stale.cpp shows.
  LLJIT *OnJitLink = makeJitLinkJit().release();
  const auto Object = compile(makeModule("f"));

  std::mutex OneLock;
  auto repeat = [&](auto Work) {
    return std::thread([&, Work] {
      for (int Round = 0; Round < Args.Count; ++Round) {
        auto Held = Args.has("fixed") ? std::unique_lock(OneLock) : std::unique_lock<std::mutex>();
        Work(Round);
      }
    });
  };
  auto load = [&](LLJIT &Jit, JITDylib &Dylib) {
    cantFail(Jit.addObjectFile(Dylib, MemoryBuffer::getMemBufferCopy(Object->getBuffer())));
    cantFail(Jit.lookup(Dylib, "f")).toPtr<int()>()();
  };
  std::thread A = repeat([&](int) {
    load(*OnRuntimeDyld, OnRuntimeDyld->getMainJITDylib());
    cantFail(OnRuntimeDyld->getMainJITDylib().clear());
  });
  std::thread B = repeat(
      [&](int Round) { load(*OnJitLink, OnJitLink->getExecutionSession().createBareJITDylib(std::to_string(Round))); });
  A.join();
  B.join();
  puts("done");
}
