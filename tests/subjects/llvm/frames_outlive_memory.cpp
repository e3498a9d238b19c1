// Usage: frames_outlive_memory [fixed]
//
// RuntimeDyld's memory manager is destroyed without deregisterEHFrames, and the next exception reads its table. The
// GDB listener is used correctly.

#include "llvm_subject.h"

int main(int argc, char **argv) {
  const Arguments Args(argc, argv, 0);
  auto *Gdb = CREATE_LISTENER();
  {
    LoadedCode Code("query");
    Code.DeregistersFrames = Args.has("fixed");
    Gdb->notifyObjectLoaded(1, *Code.Object, *Code.Info);
    Gdb->notifyFreeingObject(1);
  }
  try {
    throw 1;
  } catch (int) {
    puts("caught");
  }
}
