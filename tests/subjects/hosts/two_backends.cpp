// Usage: two_backends LIBRARY LIBRARY
//
// With BACKEND defined, a library whose JIT has one function of that name. Without it, a program that starts the JITs
// of two such libraries and destroys the second.

#ifdef BACKEND
#include "../llvm/llvm_subject.h"

extern "C" __attribute__((visibility("default"))) void backend(bool Keep) {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  auto Jit = makeJitLinkJit();
  cantFail(Jit->addIRModule(makeModule(BACKEND)));
  cantFail(Jit->lookup(BACKEND));
  static std::unique_ptr<LLJIT> Kept;
  if (Keep)
    Kept = std::move(Jit);
}
#else
#include <dlfcn.h>

extern "C" __attribute__((noinline)) void done() { __asm__ volatile(""); }

int main(int argc, char **argv) {
  for (int Index = 1; Index < argc; ++Index)
    reinterpret_cast<void (*)(bool)>(dlsym(dlopen(argv[Index], RTLD_NOW), "backend"))(Index == 1);
  done();
}
#endif
