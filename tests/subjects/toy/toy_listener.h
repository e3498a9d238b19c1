// A listener of the same shape and name as LLVM's, for programs that cannot be linked with Debian's libLLVM. Like an
// LLVM with assertions, which Debian's lacks, it aborts on a reused key before it reaches the hook.

#pragma once

#include "toy_cpu.h"

#include <cstdint>
#include <cstdlib>
#include <elf.h>
#include <map>

extern "C" {
struct Entry {
  Entry *Next, *Prev;
  const void *Image;
  uint64_t Size;
};
struct {
  uint32_t Version, Action;
  Entry *Relevant, *First;
} __jit_debug_descriptor = {1, 0, nullptr, nullptr};
[[gnu::noinline]] void __jit_debug_register_code() { asm volatile("" ::: "memory"); }
}

namespace llvm {
class JITEventListener {
public:
  virtual ~JITEventListener() = default;

  virtual void notifyObjectLoaded(uint64_t Key) {
    if (Objects.count(Key))
      abort();
    Object &New = Objects[Key];
    New.Header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT}, ET_REL, MACHINE};
    New.Links = {List.First, nullptr, &New.Header, sizeof New.Header};
    if (List.First)
      List.First->Prev = &New.Links;
    List.First = &New.Links;
    announce(1, New.Links);
  }

  virtual void notifyFreeingObject(uint64_t Key) {
    Entry &Old = Objects.at(Key).Links;
    (Old.Prev ? Old.Prev->Next : List.First) = Old.Next;
    if (Old.Next)
      Old.Next->Prev = Old.Prev;
    announce(2, Old);
    Objects.erase(Key);
  }

  [[gnu::noinline]] static JITEventListener *createGDBRegistrationListener();

private:
  struct Object {
    Entry Links;
    Elf64_Ehdr Header;
  };

  static void announce(uint32_t Action, Entry &Changed) {
    List.Action = Action;
    List.Relevant = &Changed;
    __jit_debug_register_code();
  }

  static constexpr auto &List = __jit_debug_descriptor;
  std::map<uint64_t, Object> Objects;
};

JITEventListener *JITEventListener::createGDBRegistrationListener() {
  static JITEventListener Instance;
  return &Instance;
}
} // namespace llvm
