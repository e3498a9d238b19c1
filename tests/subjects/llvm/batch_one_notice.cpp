// Usage: batch_one_notice [fixed]
//
// Links three objects with JITLink's debug object plugin, on LLVM 22.
// Faulty: AutoRegisterCode is off, and the hook is called once afterwards.
// Fixed:  it is on.

#include "llvm_subject.h"

#include "llvm/ExecutionEngine/Orc/Debugging/ELFDebugObjectPlugin.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"

#include <unistd.h>

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 0);
  auto Jit = cantFail(LLJITBuilder().create());
  Error Failure = Error::success();
  auto Plugin = std::make_unique<ELFDebugObjectPlugin>(Jit->getExecutionSession(), false, Args.has("fixed"), Failure);
  cantFail(std::move(Failure));
  cast<ObjectLinkingLayer>(Jit->getObjLinkingLayer()).addPlugin(std::move(Plugin));
  for (const char *Name : {"first", "second", "third"}) {
    cantFail(Jit->addIRModule(makeModule(Name)));
    cantFail(Jit->lookup(Name));
  }
  if (!Args.has("fixed"))
    callHook();
  // The code stays loaded, since JITLink would not unregister it.
  _exit(0);
}
