// A library with MLIR's hooks. It offers `note`, which it does not export, and keeps a log of what happens.

#include "llvm/ADT/StringMap.h"

#include <string>

static std::string Log;

static void note(char Letter) { Log += Letter; }

extern "C" void __mlir_execution_engine_init(llvm::StringMap<void *> &Symbols) {
  note('I');
  Symbols["note"] = reinterpret_cast<void *>(note);
}

extern "C" void __mlir_execution_engine_destroy() { note('X'); }

extern "C" const char *hooks_log() { return Log.c_str(); }
