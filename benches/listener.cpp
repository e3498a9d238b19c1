// Usage: listener pair llvm|jitsan FUNCTIONS    nanoseconds to load and free one object through a JITEventListener
//        listener dump llvm|jitsan FUNCTIONS    the same, and with a jitdump
//        listener bytes COUNT                   heap bytes for each entry of jitsan's registry, beyond its image
//        listener crash COUNT llvm|jitsan       registers COUNT objects, and then aborts in the last one
//        listener compile KEYS FILE             registers KEYS through LLVM's listener, and then nanoseconds to compile
//        a module listener malloc KEYS COUNT             the same, and then nanoseconds for each of COUNT mallocs and
//        frees

#include "../tests/subjects/llvm/llvm_subject.h"
#include "jitsan.hpp"
#include "read_module.h"

#include <chrono>
#include <malloc.h>
#include <unistd.h>

// This many make an object of about 2 KB.
constexpr int FewFunctions = 13;

static std::unique_ptr<MemoryBuffer> objectWith(int Functions) {
  std::string Text;
  for (int Number = 0; Number < Functions; ++Number)
    Text += "define void @f" + std::to_string(Number) + "(ptr %f) uwtable { call void %f() ret void }\n";
  auto Context = std::make_unique<LLVMContext>();
  SMDiagnostic Diagnostic;
  auto Parsed = parseAssemblyString(Text, Diagnostic, *Context);
  return compile({std::move(Parsed), std::move(Context)});
}

struct InMemory {
  std::unique_ptr<object::ObjectFile> Object;
  SectionMemoryManager Memory;
  RuntimeDyld Loader{Memory, Memory};
  std::unique_ptr<RuntimeDyld::LoadedObjectInfo> Info;

  explicit InMemory(MemoryBufferRef Buffer)
      : Object(cantFail(object::ObjectFile::createObjectFile(Buffer))), Info(Loader.loadObject(*Object)) {}
};

// Nanoseconds of wall time for each of Steps steps. They run on a second thread, as in most programs that have a JIT.
template <class F> static double timeSteps(uint64_t Steps, F Step) {
  const auto Start = std::chrono::steady_clock::now();
  std::thread([=] {
    for (uint64_t Number = 0; Number < Steps; ++Number)
      Step(Number);
  }).join();
  const std::chrono::duration<double, std::nano> Taken = std::chrono::steady_clock::now() - Start;
  return Taken.count() / static_cast<double>(Steps);
}

// One object as if it had been loaded at many places, with a page for each section as RuntimeDyld gives it.
struct Copies {
  const InMemory &Code;
  size_t Sections = std::distance(Code.Object->section_begin(), Code.Object->section_end());

  void load(uint64_t Number) const {
    uint64_t Addresses[16];
    for (size_t Index = 0; Index < Sections; ++Index)
      Addresses[Index] = ((Number + 1) * Sections + Index) * 4096;
    const jitsan_image Image{Code.Object->getData().data(), Code.Object->getData().size(), Addresses, Sections};
    jitsan_loaded Loaded;
    if (jitsan_notify_object_loaded(Number * 256, &Image, &Loaded) != JITSAN_OK || Loaded.evicted || Loaded.reused)
      abort();
  }
};

static size_t heap() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

// It gives the last one.
static InMemory &keep(JITEventListener &Listener, MemoryBufferRef Buffer, uint64_t Count) {
  for (;;) {
    auto *Kept = new InMemory(Buffer);
    Listener.notifyObjectLoaded(reinterpret_cast<uint64_t>(Kept), *Kept->Object, *Kept->Info);
    if (Count-- <= 1)
      return *Kept;
  }
}

static double afterKeeping(StringRef Mode, InMemory &Last, const char *Word) {
  if (Mode == "crash") {
    Last.Loader.finalizeWithMemoryManagerLocking();
    jitTargetAddressToFunction<void (*)(void (*)())>(Last.Loader.getSymbol("f7").getAddress())(abort);
  }
  auto Compile = [&](uint64_t) { compile(readModule(Word)); };
  auto Allocate = [](uint64_t Number) {
    void *volatile Block = malloc(Number % 1024);
    free(Block);
  };
  return Mode == "compile" ? timeSteps(1, Compile) : timeSteps(atoi(Word), Allocate);
}

// Both sides tell debuggers too, since a description always does.
static double dump(const InMemory &Code, bool IsLlvms) {
  JITEventListener *const Listeners[] = {JITEventListener::createGDBRegistrationListener(),
                                         IsLlvms ? JITEventListener::createPerfJITEventListener() : nullptr};
  std::vector<uint64_t> Addresses;
  for (const object::SectionRef &Section : Code.Object->sections())
    Addresses.push_back(Section.isText() ? Code.Info->getSectionLoadAddress(Section) : 0);
  const StringRef Bytes = Code.Object->getData();
  const jitsan_image Object{Bytes.data(), Bytes.size(), Addresses.data(), Addresses.size()};
  jitsan_description Description{};
  Description.module = "module", Description.object = &Object, Description.jitdump = true;
  return timeSteps(5'000'000 / Bytes.size(), [&](uint64_t Number) {
    if (IsLlvms) {
      for (JITEventListener *Listener : Listeners)
        Listener->notifyObjectLoaded(Number, *Code.Object, *Code.Info), Listener->notifyFreeingObject(Number);
    } else if (jitsan_key Key = 0;
               jitsan_describe(&Description, &Key) != JITSAN_OK || jitsan_unregister(Key) != JITSAN_OK) {
      abort();
    }
  });
}

static double measure(StringRef Mode, char **Words) {
  const auto Buffer = objectWith(Mode == "pair" || Mode == "dump" ? atoi(Words[1]) : FewFunctions);
  const InMemory Code(*Buffer);
  if (Mode == "dump")
    return dump(Code, StringRef(Words[0]) == "llvm");
  auto *Llvm = JITEventListener::createGDBRegistrationListener();
  if (Mode == "pair") {
    auto *Listener = StringRef(Words[0]) == "llvm" ? Llvm : jitsan::createGDBRegistrationListener();
    return timeSteps(1'000'000'000 / (Buffer->getBufferSize() + 10'000), [&](uint64_t Number) {
      const uint64_t Key = (Number % 1024 + 1) * 256;
      Listener->notifyObjectLoaded(Key, *Code.Object, *Code.Info);
      Listener->notifyFreeingObject(Key);
    });
  }
  const uint64_t Count = atoi(Words[0]);
  if (Mode != "bytes") {
    auto *Listener =
        Mode == "crash" && StringRef(Words[1]) == "jitsan" ? jitsan::createGDBRegistrationListener() : Llvm;
    return afterKeeping(Mode, keep(*Listener, *Buffer, Count), Words[1]);
  }
  const Copies Many{Code};
  const size_t Before = heap();
  for (uint64_t Number = 0; Number < Count; ++Number)
    Many.load(Number);
  return static_cast<double>(heap() - Before) / static_cast<double>(Count) -
         static_cast<double>(Buffer->getBufferSize());
}

int main(int argc, char **argv) {
  const Arguments Setup(1, argv, 0);
  if (argc < 3)
    return 2;
  printf("%f\n", measure(argv[1], argv + 2));
  fflush(stdout);
  _exit(0);
}
