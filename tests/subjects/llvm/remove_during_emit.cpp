// Usage: remove_during_emit [fixed] [jitlink] [wrapped] [stock] [unwind]
//
// Looks up a function that a compile thread emits, and removes its tracker at once. It prints how many entries are
// left. Faulty: RuntimeDyld's layer has not filed the memory manager yet, so it frees that without telling the
// listener. Fixed:  there are no compile threads. With `jitlink`, it uses the other linker. Built on jitsan, `wrapped`
// has the memory manager unregister itself, and `stock` keeps LLVM's listener. With `unwind`, it ends with a backtrace,
// which reads every registered unwind table.

#include "llvm_subject.h"

#include <execinfo.h>
#include <future>

static size_t entriesLeft() {
  size_t Count = 0;
#ifdef ON_JITSAN
  Count = jitsan_count();
#endif
  for (const jit_code_entry *Entry = descriptor().first_entry; Entry; Entry = Entry->next_entry)
    ++Count;
  return Count;
}

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 5);
  auto *Gdb = CREATE_LISTENER();
  if (Args.has("stock"))
    Gdb = JITEventListener::createGDBRegistrationListener();
  const unsigned Threads = Args.has("fixed") ? 0 : 2;
  auto MakeMemory = [&]() -> std::unique_ptr<RuntimeDyld::MemoryManager> {
#ifdef ON_JITSAN
    if (Args.has("wrapped"))
      return std::make_unique<jitsan::SelfUnregistering<SectionMemoryManager>>(*Gdb);
#endif
    return makePlainMemory();
  };

  for (int Round = 0; Round < Args.Count; ++Round) {
    // The layer calls NotifyEmitted in the gap, so waiting there keeps the gap open until the tracker has gone.
    std::promise<void> Removed;
    auto SetUp = [&](RTDyldObjectLinkingLayer &Layer) {
      Layer.registerJITEventListener(*Gdb);
      if (Threads)
        Layer.setNotifyEmitted([&](auto &, auto) { Removed.get_future().wait(); });
    };
    auto Jit = Args.has("jitlink") ? makeJitLinkJit(Threads) : makeRuntimeDyldJit(SetUp, Threads, MakeMemory);
    Jit->getExecutionSession().setErrorReporter(consumeError);
    const std::string Name = "query_" + std::to_string(Round);
    auto Tracker = Jit->getMainJITDylib().createResourceTracker();
    cantFail(Jit->addIRModule(Tracker, makeModule(Name)));
    cantFail(Jit->lookup(Name)).toPtr<int()>()();
    cantFail(Tracker->remove());
    Removed.set_value();
  }
  printf("%zu left\n", entriesLeft());
  void *Frame;
  return Args.has("unwind") && backtrace(&Frame, 1) != 1;
}
