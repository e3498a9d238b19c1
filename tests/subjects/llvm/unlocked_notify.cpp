// Usage: unlocked_notify [fixed] [--pool] [FUNCTIONS PER THREAD]
//
// Two threads each compile functions on JITLink with enableDebuggerSupport. LLVM drops its lock before it calls the
// hook, so the other thread can replace relevant_entry before a debugger reads it. The list stays intact.
// Faulty: the threads rely on LLVM's locking.
// Fixed:  the program holds one lock of its own around each lookup.
// `--pool` uses one LLJIT with two compile threads instead, or with none when fixed.

#include "llvm_subject.h"

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 20);
  auto add = [](LLJIT &Jit, int Number) {
    const std::string Name = "fn_" + std::to_string(Number);
    cantFail(Jit.addIRModule(makeModule(Name)));
    return Name;
  };

  // The LLJITs are never destroyed: tearing JITLink down is another fault, which jitlink_stale.cpp shows.
  if (Args.has("--pool")) {
    LLJIT &Jit = *makeJitLinkJit(Args.has("fixed") ? 0 : 2).release();
    SymbolLookupSet All;
    for (int Number = 0; Number < 2 * Args.Count; ++Number)
      All.add(Jit.mangleAndIntern(add(Jit, Number)));
    cantFail(Jit.getExecutionSession().lookup(makeJITDylibSearchOrder(&Jit.getMainJITDylib()), All));
  } else {
    std::mutex OneLock;
    std::vector<ExecutorAddr> Functions(size_t{2} * Args.Count);
    auto work = [&](LLJIT *Jit, int First) {
      for (int Number = First; Number < First + Args.Count; ++Number) {
        const std::string Name = add(*Jit, Number);
        auto Held = Args.has("fixed") ? std::unique_lock(OneLock) : std::unique_lock<std::mutex>();
        Functions[Number] = cantFail(Jit->lookup(Name));
      }
    };
    LLJIT *Jits[] = {makeJitLinkJit().release(), makeJitLinkJit().release()};
    std::thread A(work, Jits[0], 0), B(work, Jits[1], Args.Count);
    A.join();
    B.join();
    for (ExecutorAddr Function : Functions)
      Function.toPtr<int()>()();
  }
  puts("done");
}
