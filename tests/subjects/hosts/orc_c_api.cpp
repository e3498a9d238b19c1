// Usage: orc_c_api jitlink|rtdyld [stock]
//
// Gets its layer and its debugger support through C functions, jitsan's or LLVM's, and removes each tracker while a
// compile thread is still emitting its code. It is C++ because LLVM's C API cannot start compile threads.

#include "../llvm/llvm_subject.h"

#include <jitsan/orc.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/LLJITUtils.h>
#include <llvm-c/OrcEE.h>

#include <future>

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 5);
  const bool IsStock = Args.has("stock");
  for (int Round = 0; Round < Args.Count; ++Round) {
    std::promise<void> Removed;
    auto MakeLayer = [&](ExecutionSession &Session) -> Expected<std::unique_ptr<ObjectLayer>> {
      const auto Create =
          IsStock ? LLVMOrcCreateRTDyldObjectLinkingLayerWithSectionMemoryManager : jitsan_orc_create_rtdyld_layer;
      LLVMOrcObjectLayerRef Made = Create(reinterpret_cast<LLVMOrcExecutionSessionRef>(&Session));
      LLVMOrcRTDyldObjectLinkingLayerRegisterJITEventListener(Made, IsStock ? LLVMCreateGDBRegistrationListener()
                                                                            : jitsan_orc_gdb_listener());
      std::unique_ptr<ObjectLayer> Layer(reinterpret_cast<ObjectLayer *>(Made));
      // The layer calls this just before it files the memory manager.
      cast<RTDyldObjectLinkingLayer>(*Layer).setNotifyEmitted([&](auto &, auto) { Removed.get_future().wait(); });
      return Layer;
    };
    LLJITBuilder Builder;
    if (Args.has("rtdyld"))
      Builder.setObjectLinkingLayerCreator(MakeLayer);
    auto Jit = cantFail(Builder.setNumCompileThreads(2).create());
    const auto Enable = IsStock ? LLVMOrcLLJITEnableDebugSupport : jitsan_orc_enable_debugger_support;
    if (Args.has("jitlink"))
      cantFail(unwrap(Enable(reinterpret_cast<LLVMOrcLLJITRef>(Jit.get()))));

    Jit->getExecutionSession().setErrorReporter(consumeError);
    const std::string Name = "query_" + std::to_string(Round);
    auto Tracker = Jit->getMainJITDylib().createResourceTracker();
    cantFail(Jit->addIRModule(Tracker, makeModule(Name)));
    cantFail(Jit->lookup(Name)).toPtr<int()>()();
    cantFail(Tracker->remove());
    Removed.set_value();
  }
}
