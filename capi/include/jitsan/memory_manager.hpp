// A memory manager for RTDyldObjectLinkingLayer that leaves nothing registered. Include jitsan.hpp.

#pragma once

#include "listener.hpp"

#include "llvm/ExecutionEngine/RuntimeDyld.h"

#include <utility>

namespace jitsan {

// A Base that tells a listener of its own end, and deregisters its unwind tables.
//
// The layer does both when it removes a tracker, but not if the tracker goes while a compile thread is still emitting
// the object. Doing them a second time has no effect.
template <class Base> class SelfUnregistering final : public Base {
public:
  // Listener is the one that the layer has: jitsan's or LLVM's. The other arguments are for Base.
  template <class... Arguments>
  explicit SelfUnregistering(llvm::JITEventListener &Listener, Arguments &&...Rest)
      : Base(std::forward<Arguments>(Rest)...), Listener(Listener) {}

  ~SelfUnregistering() override {
    // This is the key that the layer uses.
    const llvm::RuntimeDyld::MemoryManager *const Key = this;
    Listener.notifyFreeingObject(reinterpret_cast<uintptr_t>(Key));
    Base::deregisterEHFrames();
  }

private:
  llvm::JITEventListener &Listener;
};

} // namespace jitsan
