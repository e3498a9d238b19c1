// Usage: listener_dies_first [fixed] [orc]
//
// Keeps an MCJIT, or an LLJIT, in a static object. Built as a library, it does so in plugin_cycle.
// Faulty: that object is older than LLVM's static listener, so at exit it calls a listener that has been destroyed.
// Fixed:  the listener is made first.

#include "llvm_subject.h"

#include "llvm/ExecutionEngine/MCJIT.h"

struct Engines {
  LLVMContext Context;
  std::unique_ptr<ExecutionEngine> Mc;
  std::unique_ptr<LLJIT> Orc;
};

static void run(const Arguments &Args) {
  if (Args.has("fixed"))
    CREATE_LISTENER();
  static Engines Kept;
  if (Args.has("orc")) {
    Kept.Orc = makeRuntimeDyldJit([](auto &Layer) { Layer.registerJITEventListener(*CREATE_LISTENER()); });
    cantFail(Kept.Orc->addIRModule(makeModule("kernel")));
    cantFail(Kept.Orc->lookup("kernel"));
  } else {
    SMDiagnostic Diagnostic;
    auto Parsed = parseAssemblyString("define void @kernel() { ret void }", Diagnostic, Kept.Context);
    Kept.Mc.reset(EngineBuilder(std::move(Parsed)).create());
    Kept.Mc->getFunctionAddress("kernel");
  }
}

extern "C" void plugin_cycle() { run(Arguments(1, nullptr, 0)); }

int main(int argc, char **argv) { run(Arguments(argc, argv, 0)); }
