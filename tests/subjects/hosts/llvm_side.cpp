// LLVM's own listener, for registry_host.rs to run beside.

#include "../llvm/llvm_subject.h"

extern "C" {

// Compiles `i32 llvm_fn()` and registers it for good.
uint64_t llvm_load() {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  auto *Code = new LoadedCode("llvm_fn");
  JITEventListener::createGDBRegistrationListener()->notifyObjectLoaded(1, *Code->Object, *Code->Info);
  return Code->Loader.getSymbol("llvm_fn").getAddress();
}

// Registers and unregisters another function, again and again.
void llvm_churn(int Rounds) {
  const LoadedCode Code("churn");
  auto *Gdb = JITEventListener::createGDBRegistrationListener();
  for (int Round = 0; Round < Rounds; ++Round) {
    Gdb->notifyObjectLoaded(2, *Code.Object, *Code.Info);
    Gdb->notifyFreeingObject(2);
  }
}

extern jit_descriptor __jit_debug_descriptor;

// The length of LLVM's list, or -1 if a back link is wrong.
int llvm_entries() {
  int Count = 0;
  jit_code_entry *Previous = nullptr;
  for (auto *Entry = __jit_debug_descriptor.first_entry; Entry; Previous = Entry, Entry = Entry->next_entry, ++Count)
    if (Entry->prev_entry != Previous)
      return -1;
  return Count;
}
}
