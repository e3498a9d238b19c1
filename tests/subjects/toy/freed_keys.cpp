// Usage: freed_keys SCENARIO [fixed]
//
// Each faulty scenario gives a key's memory back in some way before its notice. Fixed: the notice comes first.
// With POOL defined, the program has an operator new and an operator delete of its own, which never call free.
// With WRAPPER, it wraps glibc's allocator, and its malloc_usable_size is a stub.

#include "toy_listener.h"

#include <cstdio>
#include <functional>
#include <malloc.h>
#include <string>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef POOL
void *operator new(size_t Size) {
  alignas(16) static char Pool[1 << 20];
  static size_t Used;
  return Pool + (Used += (Size + 15) & -16) - ((Size + 15) & -16);
}
static volatile size_t Deletions;
void operator delete(void *) noexcept { Deletions = Deletions + 1; }
void operator delete(void *, size_t) noexcept { Deletions = Deletions + 1; }
#endif

#ifdef WRAPPER
extern "C" {
void *__libc_malloc(size_t);
void __libc_free(void *);
void *malloc(size_t Size) { return __libc_malloc(Size); }
void free(void *Block) { __libc_free(Block); }
size_t malloc_usable_size(void *) { abort(); }
}
#endif

static llvm::JITEventListener *Listener;
static bool Fixed;

// Registers under Key while Work runs.
static void during(const void *Key, const std::function<void()> &Work) {
  Listener->notifyObjectLoaded(reinterpret_cast<uint64_t>(Key));
  Work();
  Listener->notifyFreeingObject(reinterpret_cast<uint64_t>(Key));
}

static void late(const void *Key, const std::function<void()> &Release) {
  during(Key, Fixed ? [] {} : Release);
  if (Fixed)
    Release();
}

static char *bytes(size_t Size) { return static_cast<char *>(malloc(Size)); }

static void freedAt(size_t Size, size_t Offset) {
  char *Block = bytes(Size);
  late(Block + Offset, [=] { free(Block); });
}

struct Plain {
  char Bytes[200];
};
struct alignas(256) Aligned {
  char Bytes[256];
};

// The key is in the middle of each. `operator delete` is told the size of the first two only.
template <class Type> static void deleted() {
  auto *Object = new Type;
  late(Object->Bytes + 100, [=] { delete Object; });
}

static void arrayDeleted() {
  char *Array = new char[200];
  late(Array + 100, [=] { delete[] Array; });
}

static void moved() {
  char *Block = bytes(64), *InTheWay = bytes(64);
  void *Resized = nullptr;
  late(Block + 8, [&] { Resized = realloc(Block, 1 << 20); });
  free(Resized);
  free(InTheWay);
}

static void movedArray() {
  char *Block = bytes(64), *InTheWay = bytes(64);
  late(Block + 8, [&] { Block = static_cast<char *>(reallocarray(Block, 1024, 1024)); });
  free(Block);
  free(InTheWay);
}

// Some allocators move the block, and the others keep its start.
static void cutOff() {
  char *Block = bytes(8000);
  void *Resized = nullptr;
  late(Block + 7000, [&] { Resized = realloc(Block, 100); });
  free(Resized);
}

static void resizedInPlace() {
  char *Block = bytes(64);
  volatile size_t Impossible = SIZE_MAX / 2;
  during(Block + 8, [&] {
    if (realloc(Block, 60) != Block || realloc(Block, Impossible))
      exit(99);
  });
  free(Block);
}

static void neighboursFreed() {
  for (size_t Size : {8, 16, 24, 64, 4096, 1 << 20}) {
    char *Blocks[9];
    for (char *&Block : Blocks)
      Block = bytes(Size);
    auto FreeOthers = [&] {
      for (char *Block : Blocks)
        free(Block == Blocks[4] ? nullptr : Block);
    };
    during(Blocks[4], [&] { during(Blocks[4] + Size - 1, FreeOthers); });
    free(Blocks[4]);
  }
}

static void notOnTheHeap() {
  char OnTheStack = 0;
  void *Page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (const void *Key : {static_cast<void *>(&OnTheStack), static_cast<void *>(&Fixed), Page,
                          reinterpret_cast<void *>(1), reinterpret_cast<void *>(0xfedcba9876543210)})
    during(Key, [&] { Key == Page ? void(munmap(Page, 4096)) : free(bytes(64)); });
}

static void inAChild() {
  char *Block = bytes(64);
  during(Block, [=] {
    if (fork() == 0) {
      if (Fixed)
        Listener->notifyFreeingObject(reinterpret_cast<uint64_t>(Block));
      free(Block);
      _exit(0);
    }
    wait(nullptr);
  });
}

// Each generation forks the next as the one before ends, so one is likely to be forking when jitsan lets them go.
static void outlivingChildren() {
  char *Block = bytes(64);
  Listener->notifyObjectLoaded(reinterpret_cast<uint64_t>(Block));
  for (int Generation = 0; Generation < 20; ++Generation)
    if (fork() != 0)
      _exit(0);
  free(Block);
  puts("survived");
}

static void printLayout() {
  during(bytes(64), [] {
    for (size_t Size = 8; Size < 1 << 24; Size *= 3) {
      char *Block = bytes(Size);
      printf("%p %p\n", static_cast<void *>(Block), static_cast<void *>(bytes(Size)));
      free(Block);
    }
  });
}

// glibc takes the word before a block for its size. This one leads to no memory, and it aborts with a message first.
static void freeWildPointer() {
  alignas(16) volatile size_t Forged[4] = {0, size_t{1} << 63 | 8};
  during(bytes(64), [&] { free(const_cast<size_t *>(Forged + 2)); });
}

// The listener is made after this, and so is destroyed before it.
static struct Engine {
  uint64_t Key = 0;
  ~Engine() {
    if (Key)
      Listener->notifyFreeingObject(Key);
  }
} StaticEngine;

int main(int argc, char **argv) {
  Fixed = argc > 2;
  Listener = llvm::JITEventListener::createGDBRegistrationListener();
  const std::map<std::string, void (*)()> Scenarios = {
      {"start", [] { freedAt(64, 0); }},
      {"inside", [] { freedAt(400, 399); }},
      {"inside_mapped", [] { freedAt(1 << 20, 600'000); }},
      {"inside_huge", [] { freedAt(1 << 30, 1'000'000'000); }},
      {"deleted", deleted<Plain>},
      {"deleted_aligned", deleted<Aligned>},
      {"deleted_array", arrayDeleted},
      {"moved", moved},
      {"moved_array", movedArray},
      {"cut_off", cutOff},
      {"in_a_child", inAChild},
      {"resized_in_place", resizedInPlace},
      {"neighbours_freed", neighboursFreed},
      {"not_on_the_heap", notOnTheHeap},
      {"outliving_children", outlivingChildren},
      {"print_layout", printLayout},
      {"free_wild_pointer", freeWildPointer},
      {"static_engine", [] { Listener->notifyObjectLoaded(StaticEngine.Key = 1); }},
  };
  Scenarios.at(argv[1])();
}
