// The listener for RuntimeDyld and MCJIT. Include jitsan.hpp.
//
// It needs no symbol of LLVM's, so that the preloaded library can be loaded into any process.

#pragma once

#include "../jitsan.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/ExecutionEngine/JITEventListener.h"
#include "llvm/Object/ObjectFile.h"

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <vector>

namespace jitsan {

// Is given the key of the load that showed that an earlier object's free is missing or late.
using MissingFreeHandler = void (*)(uint64_t Key);

namespace detail {

inline void warnOfMissingFree(uint64_t Key) {
  std::fprintf(stderr,
               "jitsan: warning: the object with key 0x%" PRIx64 " took the key or the memory of one whose "
               "notifyFreeingObject is missing or late. Have every free reported before the memory goes: by "
               "registerJITEventListener, and with compile threads by jitsan::SelfUnregistering as well. This is "
               "said only once.\n",
               Key);
}

// Null once it has been called.
inline std::atomic<MissingFreeHandler> OnMissingFree{warnOfMissingFree};

class Listener final : public llvm::JITEventListener {
public:
  void notifyObjectLoaded(ObjectKey Key, const llvm::object::ObjectFile &Object,
                          const llvm::RuntimeDyld::LoadedObjectInfo &Info) override {
    const llvm::ArrayRef<llvm::ELF::Elf64_Shdr> Sections = sectionsOf(Object);
    if (Sections.empty()) {
      const auto Patched = Info.getObjectForDebug(Object);
      if (Patched.getBinary())
        load(Key, *Patched.getBinary(), nullptr, 0);
      return;
    }
    // LLVM would copy and parse the object to fill these in, and the registry would then copy it again.
    uint64_t Few[32];
    std::vector<uint64_t> Many(Sections.size() > std::size(Few) ? Sections.size() : 0);
    uint64_t *const Addresses = Many.empty() ? Few : Many.data();
    for (size_t Index = 0; Index < Sections.size(); ++Index) {
      // LLVM refers to an ELF section by the address of its header.
      llvm::object::DataRefImpl Header;
      Header.p = reinterpret_cast<uintptr_t>(&Sections[Index]);
      const bool IsLoaded = Sections[Index].sh_flags & llvm::ELF::SHF_ALLOC;
      Addresses[Index] = IsLoaded ? Info.getSectionLoadAddress({Header, &Object}) : 0;
    }
    load(Key, Object, Addresses, Sections.size());
  }

  // An object that had nothing for debuggers was never registered, so an unknown key is no error.
  void notifyFreeingObject(ObjectKey Key) override { jitsan_notify_freeing_object(Key); }

private:
  // Reaches the member behind Binary::getData, which is not inline.
  struct Bytes : llvm::object::Binary {
    static llvm::MemoryBufferRef of(const Binary &Object) { return Object.*(&Bytes::Data); }
  };

  // Empty unless it is plain 64-bit little-endian ELF. LLVM has checked the table by now.
  static llvm::ArrayRef<llvm::ELF::Elf64_Shdr> sectionsOf(const llvm::object::ObjectFile &Object) {
    using namespace llvm::ELF;
    const char *Start = Bytes::of(Object).getBufferStart();
    if (!Object.isELF() || Start[EI_CLASS] != ELFCLASS64 || Start[EI_DATA] != ELFDATA2LSB ||
        reinterpret_cast<uintptr_t>(Start) % alignof(Elf64_Shdr) != 0)
      return {};
    const auto *Header = reinterpret_cast<const Elf64_Ehdr *>(Start);
    return {reinterpret_cast<const Elf64_Shdr *>(Start + Header->e_shoff),
            Header->e_shoff ? Header->e_shnum : size_t{0}};
  }

  static void load(ObjectKey Key, const llvm::object::ObjectFile &Object, const uint64_t *Addresses, size_t Count) {
    const jitsan_image Image{Bytes::of(Object).getBufferStart(), Bytes::of(Object).getBufferSize(), Addresses, Count};
    jitsan_loaded Loaded;
    if (jitsan_notify_object_loaded(Key, &Image, &Loaded) != JITSAN_OK)
      std::fprintf(stderr, "jitsan: warning: debuggers will not see an object: %s\n", jitsan_last_error());
    else if (Loaded.reused || Loaded.evicted)
      if (const MissingFreeHandler Handler = OnMissingFree.exchange(nullptr))
        Handler(Key);
  }

  void anchor() override {}
};

} // namespace detail

// The process's one listener. Do not delete it.
inline llvm::JITEventListener *createGDBRegistrationListener() {
  // Never destroyed: engines in static objects report their frees at exit.
  static auto *const Instance = new detail::Listener;
  return Instance;
}

// Has Handler called for the next missing free, once, in place of the warning on standard error. Null silences it.
inline void setMissingFreeHandler(MissingFreeHandler Handler) { detail::OnMissingFree = Handler; }

} // namespace jitsan
