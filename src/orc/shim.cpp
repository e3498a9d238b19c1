// Gives C the functions of jitsan.hpp. capi/install makes libjitsan_orc of it, and build/main.rs compiles it for Rust.

#include "include/jitsan.hpp"
#include "include/jitsan/orc.h"

#include "llvm/ExecutionEngine/SectionMemoryManager.h"

using namespace llvm;

LLVMErrorRef jitsan_orc_enable_debugger_support(LLVMOrcLLJITRef Jit) {
  if (!Jit)
    return wrap(createStringError("jitsan: the JIT is null"));
  return wrap(jitsan::enableDebuggerSupport(*reinterpret_cast<orc::LLJIT *>(Jit)));
}

LLVMJITEventListenerRef jitsan_orc_gdb_listener() { return wrap(jitsan::createGDBRegistrationListener()); }

LLVMOrcObjectLayerRef jitsan_orc_create_rtdyld_layer(LLVMOrcExecutionSessionRef Session) {
  // LLVM 22 passes the object, and LLVM 19 nothing.
  auto MakeMemory = [](auto &&...) {
    return std::make_unique<jitsan::SelfUnregistering<SectionMemoryManager>>(*jitsan::createGDBRegistrationListener());
  };
  orc::ObjectLayer *Layer =
      new orc::RTDyldObjectLinkingLayer(*reinterpret_cast<orc::ExecutionSession *>(Session), MakeMemory);
  return reinterpret_cast<LLVMOrcObjectLayerRef>(Layer);
}
