// Usage: plugin_life OBJECT
//
// Takes jitsan's JITLink plugin through failure, transfer and removal, and prints how many entries there are after
// each. OBJECT is stepping.c, compiled.

#include "../llvm/llvm_subject.h"

#include "jitsan.hpp"

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 0);
  auto count = [](const char *When) { printf("%s %zu, ", When, jitsan_count()); };
  auto Jit = makeJitLinkJit();
  JITDylib &Main = Jit->getMainJITDylib();

  const auto Failing = Main.createResourceTracker();
  auto Broken = makeModule("broken");
  Broken.withModuleDo([](Module &M) { M.setModuleInlineAsm("call absent"); });
  InitializeNativeTargetAsmParser();
  cantFail(Jit->addIRModule(Failing, std::move(Broken)));
  consumeError(Jit->lookup("broken").takeError());
  count("failed");

  const auto From = Main.createResourceTracker(), To = Main.createResourceTracker();
  cantFail(Jit->addIRModule(From, makeModule("moved")));
  cantFail(Jit->lookup("moved"));
  From->transferTo(*To);
  cantFail(From->remove());
  count("transferred");
  cantFail(To->remove());
  count("removed");

  cantFail(Jit->addObjectFile(std::move(*MemoryBuffer::getFile(argv[1]))));
  cantFail(Jit->lookup("middle")).toPtr<int(int)>()(6);
  count("loaded");
  return 0;
}
