// Usage: jitlink_stale [fixed] [destroy] [vary] [identical] [ROUNDS]
//
// An LLJIT on JITLink, with enableDebuggerSupport, loads, runs and removes gen_0, gen_1 and so on.
// Faulty: it trusts LLVM to unregister the code that it frees.
// Fixed:  it unregisters the entry itself first.
// `destroy` uses a new LLJIT each round, `vary` varies the code's size, and `identical` loads one module every time.

#include "llvm_subject.h"

static void unregisterNewest() {
  jit_descriptor *Descriptor = &descriptor();
  jit_code_entry *Entry = Descriptor->first_entry;
  Descriptor->first_entry = Entry->next_entry;
  if (Entry->next_entry)
    Entry->next_entry->prev_entry = nullptr;
  Descriptor->relevant_entry = Entry;
  Descriptor->action_flag = JIT_UNREGISTER_FN;
  callHook();
  delete Entry;
}

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 10);
  std::unique_ptr<LLJIT> Jit;
  for (int Round = 0; Round < Args.Count; ++Round) {
    if (!Jit)
      Jit = makeJitLinkJit();
    const std::string Name = "gen_" + std::to_string(Args.has("identical") ? 0 : Round);
    auto Tracker = Jit->getMainJITDylib().createResourceTracker();
    cantFail(Jit->addIRModule(Tracker, makeModule(Name, 0, Args.has("vary") ? Round * 7 % 11 * 200 : 0)));
    cantFail(Jit->lookup(Name)).toPtr<int()>()();
    if (Args.has("fixed"))
      unregisterNewest();
    if (Args.has("destroy")) {
      Tracker.reset();
      Jit.reset();
    } else {
      cantFail(Tracker->remove());
    }
  }
  printf("ran %d rounds\n", Args.Count);
}
