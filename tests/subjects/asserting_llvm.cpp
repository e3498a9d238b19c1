// Debian's LLVM has no assertions. This stands in for one that has: a listener of the same shape and name, which
// aborts on a reused key before it reaches the hook.

#include <cstdint>
#include <cstdlib>
#include <set>

extern "C" {
struct Entry {
  Entry *Next, *Prev;
  const char *Image;
  uint64_t Size;
};
struct {
  uint32_t Version, Action;
  Entry *Relevant, *First;
} __jit_debug_descriptor = {1, 0, nullptr, nullptr};
[[gnu::noinline]] void __jit_debug_register_code() { asm volatile("" ::: "memory"); }
}

namespace llvm {
struct JITEventListener {
  virtual ~JITEventListener() = default;
  virtual void notifyObjectLoaded(uint64_t Key) {
    if (!Keys.insert(Key).second)
      abort();
    __jit_debug_descriptor.Action = 1;
    __jit_debug_descriptor.First = __jit_debug_descriptor.Relevant = new Entry{nullptr, nullptr, "image", 5};
    __jit_debug_register_code();
  }
  virtual void notifyFreeingObject(uint64_t Key) { Keys.erase(Key); }
  static JITEventListener *createGDBRegistrationListener();
  std::set<uint64_t> Keys;
};

JITEventListener *JITEventListener::createGDBRegistrationListener() { return new JITEventListener; }
} // namespace llvm

int main() {
  auto *Listener = llvm::JITEventListener::createGDBRegistrationListener();
  Listener->notifyObjectLoaded(0x5555);
  Listener->notifyObjectLoaded(0x5555);
}
