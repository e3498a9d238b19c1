// Usage: late_free [fixed] [one-thread] [keep] [natural [SIZE]]
//
// Two owners register objects under the address of a heap block. B allocates and registers between A's two steps.
// Faulty: A frees its block first and calls notifyFreeingObject second.
// Fixed:  the other way round.
// With `one-thread`, both owners are on one thread. With `keep`, B's code stays loaded to the end.
// With `natural`, nothing is forced: each thread loads and unloads 100 times, with blocks of SIZE bytes.

#include "llvm_subject.h"

#include <future>

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 1 << 20);
  auto *Gdb = CREATE_LISTENER();
  LoadedCode A("code_a"), B("code_b");
  // glibc always maps a block of 64 MiB, and a mapping's address is reused across threads.
  const size_t Size = Args.has("natural") ? Args.Count : 64 << 20;

  auto load = [&](LoadedCode &Code) {
    auto Key = reinterpret_cast<uint64_t>(malloc(Size));
    Gdb->notifyObjectLoaded(Key, *Code.Object, *Code.Info);
    return Key;
  };
  auto unload = [&](uint64_t Key, auto Between) {
    if (Args.has("fixed"))
      Gdb->notifyFreeingObject(Key);
    free(reinterpret_cast<void *>(Key));
    Between();
    if (!Args.has("fixed"))
      Gdb->notifyFreeingObject(Key);
  };

  if (Args.has("natural")) {
    auto Loop = [&](LoadedCode &Code) {
      for (int Round = 0; Round < 100; ++Round)
        unload(load(Code), [] {});
    };
    std::thread First([&] { Loop(A); }), Second([&] { Loop(B); });
    First.join();
    Second.join();
    puts("done");
    return 0;
  }

  uint64_t KeyB = 0;
  if (Args.has("one-thread")) {
    unload(load(A), [&] { KeyB = load(B); });
    unload(KeyB, [] {});
  } else {
    std::promise<void> BStarted, AFreed, BLoaded, ADone;
    std::thread Second([&] {
      void *volatile Arena = malloc(1); // Makes this thread's arena now, so that it does not take A's place.
      free(Arena);
      BStarted.set_value();
      AFreed.get_future().wait();
      KeyB = load(B);
      BLoaded.set_value();
      ADone.get_future().wait();
      reinterpret_cast<int (*)()>(B.Loader.getSymbol("code_b").getAddress())();
      if (!Args.has("keep"))
        unload(KeyB, [] {});
    });
    BStarted.get_future().wait();
    unload(load(A), [&] {
      AFreed.set_value();
      BLoaded.get_future().wait();
    });
    ADone.set_value();
    Second.join();
  }
  puts("done");
}
