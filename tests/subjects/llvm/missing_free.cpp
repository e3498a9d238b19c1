// Usage: missing_free [fixed] [identical] [vary] [TESTS]
//
// Runs "unit tests" back to back, each in a new LLJIT. examples/back_to_back.rs runs the same tests on jitsan.
// Faulty: the GDB listener hears of every load, keyed by the object buffer's address, and never of a free.
// Fixed:  the listener is registered with the layer, which reports both.
// With `identical`, every test compiles the very same module. With `vary`, the code spans one page or two.

#include "llvm_subject.h"

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 100);
  auto *Gdb = CREATE_LISTENER();

  for (int Test = 0; Test < Args.Count; ++Test) {
    auto Jit = makeRuntimeDyldJit([&](RTDyldObjectLinkingLayer &Layer) {
      if (Args.has("fixed"))
        Layer.registerJITEventListener(*Gdb);
      else
        Layer.setNotifyLoaded([&](MaterializationResponsibility &, const object::ObjectFile &Object,
                                  const RuntimeDyld::LoadedObjectInfo &Info) {
          Gdb->notifyObjectLoaded(reinterpret_cast<uint64_t>(Object.getData().data()), Object, Info);
        });
    });
    const int Expected = Args.has("identical") ? 0 : Test;
    const std::string Name = "test_" + std::to_string(Expected);
    cantFail(Jit->addIRModule(makeModule(Name, Expected, Args.has("vary") ? Test * 7 % 11 * 200 : 0)));
    if (cantFail(Jit->lookup(Name)).toPtr<int()>()() != Expected)
      return 1;
  }
  printf("%d tests passed\n", Args.Count);
}
