// Debugger support for backends that build their own ORC stack, on LLVM 19 or 22. Link with libjitsan.
//
//   llvm::JITEventListener::createGDBRegistrationListener()  ->  jitsan::createGDBRegistrationListener()
//   llvm::orc::enableDebuggerSupport(Jit)                    ->  jitsan::enableDebuggerSupport(Jit)
//
// Both register in this process, so the code must run here too.

#pragma once

#include "jitsan/listener.hpp"
#include "jitsan/memory_manager.hpp"
#include "jitsan/plugin.hpp"

#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h"

namespace jitsan {

// Keeps each object that a layer links from now on registered for as long as it is loaded. Call it once for a layer.
inline llvm::Error enableDebuggerSupport(llvm::orc::ObjectLayer &Layer) {
  if (auto *JITLink = llvm::dyn_cast<llvm::orc::ObjectLinkingLayer>(&Layer))
    JITLink->addPlugin(std::make_unique<detail::Plugin>());
  else if (auto *RuntimeDyld = llvm::dyn_cast<llvm::orc::RTDyldObjectLinkingLayer>(&Layer))
    RuntimeDyld->registerJITEventListener(*createGDBRegistrationListener());
  else
    return llvm::createStringError("jitsan: the object layer is neither JITLink nor RuntimeDyld");
  return llvm::Error::success();
}

inline llvm::Error enableDebuggerSupport(llvm::orc::LLJIT &Jit) {
  return enableDebuggerSupport(Jit.getObjLinkingLayer());
}

} // namespace jitsan
