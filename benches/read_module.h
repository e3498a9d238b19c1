// Reads a file of IR or bitcode into a context of its own.

#pragma once

#include "llvm/ExecutionEngine/Orc/ThreadSafeModule.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/SourceMgr.h"

inline llvm::orc::ThreadSafeModule readModule(const char *File) {
  auto Context = std::make_unique<llvm::LLVMContext>();
  llvm::SMDiagnostic Diagnostic;
  auto Parsed = llvm::parseIRFile(File, Diagnostic, *Context);
  return {std::move(Parsed), std::move(Context)};
}
