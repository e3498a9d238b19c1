// Under LD_PRELOAD, gives jitsan's listener to a program that asks a shared LLVM for its own.

// That check is a reference to a symbol of LLVM's, which shells and other children of the program lack.
#define LLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING 1

#include "jitsan/listener.hpp"
#include "llvm/Config/llvm-config.h"

#include <dlfcn.h>

namespace {

using Factory = llvm::JITEventListener *();

// A symbol of the LLVM that the code at Caller uses, which it may have loaded privately.
void *inLlvm(const char *Name, void *Caller) {
  if (void *Symbol = dlsym(RTLD_NEXT, Name))
    return Symbol;
  Dl_info Info;
  void *Library = dladdr(Caller, &Info) ? dlopen(Info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (!Library)
    return nullptr;
  void *Symbol = dlsym(Library, Name);
  dlclose(Library);
  return Symbol;
}

// The listener reads LLVM's objects, whose layout changes from one major version to the next.
llvm::JITEventListener *choose(const char *Name, void *Caller) {
  unsigned Major = 0;
  using Version = void(unsigned *, unsigned *, unsigned *);
  if (auto *GetVersion = reinterpret_cast<Version *>(inLlvm("LLVMGetVersion", Caller)))
    GetVersion(&Major, nullptr, nullptr);
  if (Major == LLVM_VERSION_MAJOR)
    return jitsan::createGDBRegistrationListener();

  static std::atomic_flag Warned = ATOMIC_FLAG_INIT;
  if (!Warned.test_and_set())
    std::fprintf(stderr, "jitsan: warning: the preloaded listener is for LLVM %d, so this program keeps LLVM's own\n",
                 LLVM_VERSION_MAJOR);
  auto *Original = reinterpret_cast<Factory *>(inLlvm(Name, Caller));
  return Original ? Original() : nullptr;
}

} // namespace

llvm::JITEventListener *llvm::JITEventListener::createGDBRegistrationListener() {
  return choose("_ZN4llvm16JITEventListener29createGDBRegistrationListenerEv", __builtin_return_address(0));
}

extern "C" LLVMJITEventListenerRef LLVMCreateGDBRegistrationListener() {
  return llvm::wrap(choose("LLVMCreateGDBRegistrationListener", __builtin_return_address(0)));
}

// Tells `jitsan check` that the two functions above are not LLVM's.
extern "C" const bool jitsan_preloaded = true;
