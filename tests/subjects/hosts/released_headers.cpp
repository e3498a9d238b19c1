// What jitsan.h and jitsan.hpp have released, with its types, values and layouts. Nothing here may go or change.

#include "jitsan.h"
#include "jitsan.hpp"

#include <cstddef>
#include <type_traits>

static_assert(JITSAN_OK == 0 && JITSAN_INVALID_ARGUMENT == 1 && JITSAN_STALE_KEY == 2 && JITSAN_UNKNOWN_KEY == 3 &&
              JITSAN_FULL == 4 && JITSAN_INTERNAL == 5);
static_assert(std::is_same_v<jitsan_key, uint64_t>);
static_assert(std::is_same_v<jitsan::MissingFreeHandler, void (*)(uint64_t)>);

#define FIELD(Struct, Type, Name, Offset)                                                                              \
  static_assert(std::is_same_v<decltype(Struct::Name), Type> && offsetof(Struct, Name) == (Offset))

// Callers allocate both structures, so neither may grow.
static_assert(sizeof(jitsan_image) == 32 && sizeof(jitsan_loaded) == 24);
FIELD(jitsan_image, const void *, data, 0);
FIELD(jitsan_image, size_t, size, 8);
FIELD(jitsan_image, const uint64_t *, addresses, 16);
FIELD(jitsan_image, size_t, address_count, 24);
FIELD(jitsan_loaded, jitsan_key, key, 0);
FIELD(jitsan_loaded, jitsan_key, reused, 8);
FIELD(jitsan_loaded, size_t, evicted, 16);

// A call compiles only if the function has this type, and links only if the function is defined.
template <class Type> void has(Type *Function) { asm volatile("" : : "r"(Function)); }

int main() {
  has<const char *()>(jitsan_last_error);
  has<jitsan_status(const jitsan_image *, jitsan_key *)>(jitsan_register);
  has<jitsan_status(const char *, const void *, size_t, jitsan_key *)>(jitsan_register_function);
  has<jitsan_status(jitsan_key)>(jitsan_unregister);
  has<jitsan_status(uint64_t, const jitsan_image *, jitsan_loaded *)>(jitsan_notify_object_loaded);
  has<jitsan_status(uint64_t)>(jitsan_notify_freeing_object);
  has<size_t()>(jitsan_count);
  has<jitsan_status()>(jitsan_verify);
  has<uint64_t()>(jitsan_mlir_engines_created);

  has<llvm::JITEventListener *()>(jitsan::createGDBRegistrationListener);
  has<void(jitsan::MissingFreeHandler)>(jitsan::setMissingFreeHandler);
  has<llvm::Error(llvm::orc::ObjectLayer &)>(jitsan::enableDebuggerSupport);
  has<llvm::Error(llvm::orc::LLJIT &)>(jitsan::enableDebuggerSupport);
}
