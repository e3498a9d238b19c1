// What the programs on stock LLVM share. Each is faulty as it stands, and correct when given `fixed`.

#pragma once

#include "llvm/AsmParser/Parser.h"
#include "llvm/ExecutionEngine/JITEventListener.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/Debugging/DebuggerSupport.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/Orc/TargetProcess/JITLoaderGDB.h"
#include "llvm/ExecutionEngine/SectionMemoryManager.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

#include <dlfcn.h>
#include <set>
#include <thread>

using namespace llvm;
using namespace llvm::orc;

// Whose listener and debugger support the programs use. This is the only change that moves them to jitsan.
#ifdef ON_JITSAN
#include "jitsan.hpp"
#define CREATE_LISTENER jitsan::createGDBRegistrationListener
#define ENABLE_DEBUGGER_SUPPORT jitsan::enableDebuggerSupport
#else
#define CREATE_LISTENER JITEventListener::createGDBRegistrationListener
#define ENABLE_DEBUGGER_SUPPORT enableDebuggerSupport
#endif

// Every JIT function calls this, so that a debugger can stop here and look at its caller.
[[gnu::noinline]] inline void probe() { asm volatile(""); }

// The command line: any words, and at most one number.
struct Arguments {
  std::set<std::string> Words;
  int Count;

  Arguments(int Argc, char **Argv, int DefaultCount) : Count(DefaultCount) {
    for (StringRef Word : ArrayRef(Argv + 1, Argc - 1))
      if (Word.getAsInteger(10, Count))
        Words.insert(Word.str());
    InitializeNativeTarget();
    InitializeNativeTargetAsmPrinter();
  }

  bool has(const std::string &Word) const { return Words.count(Word) != 0; }
};

// A module with `i32 Name()`, which returns Result after Padding other instructions.
inline ThreadSafeModule makeModule(const std::string &Name, int Result = 0, int Padding = 0) {
  std::string Text = "define i32 @" + Name + "() uwtable {\n";
  Text += "call void inttoptr (i64 " + std::to_string(reinterpret_cast<uint64_t>(&probe)) + " to ptr)()\n";
  for (int I = 0; I < Padding; ++I)
    Text += "fence seq_cst\n";
  auto Context = std::make_unique<LLVMContext>();
  SMDiagnostic Diagnostic;
  auto Parsed = parseAssemblyString(Text + "ret i32 " + std::to_string(Result) + " }", Diagnostic, *Context);
  return {std::move(Parsed), std::move(Context)};
}

inline std::unique_ptr<MemoryBuffer> compile(ThreadSafeModule Source) {
  auto Machine = cantFail(cantFail(JITTargetMachineBuilder::detectHost()).createTargetMachine());
  return Source.withModuleDo([&](Module &M) {
    M.setDataLayout(Machine->createDataLayout());
    return cantFail(SimpleCompiler(*Machine)(M));
  });
}

inline std::unique_ptr<RuntimeDyld::MemoryManager> makePlainMemory() {
  return std::make_unique<SectionMemoryManager>();
}

// An LLJIT on RuntimeDyld, whose layer has been through SetUp.
template <class F>
std::unique_ptr<LLJIT>
makeRuntimeDyldJit(F SetUp, unsigned Threads = 0,
                   const std::function<decltype(makePlainMemory)> &MakeMemory = makePlainMemory) {
  auto MakeLayer = [&](ExecutionSession &Session, auto &&...) -> Expected<std::unique_ptr<ObjectLayer>> {
    auto Layer = std::make_unique<RTDyldObjectLinkingLayer>(Session, [=](auto &&...) { return MakeMemory(); });
    SetUp(*Layer);
    return Layer;
  };
  return cantFail(LLJITBuilder().setNumCompileThreads(Threads).setObjectLinkingLayerCreator(MakeLayer).create());
}

// An LLJIT on JITLink, with LLVM's debugger support.
inline std::unique_ptr<LLJIT> makeJitLinkJit(unsigned Threads = 0) {
  auto Jit = cantFail(LLJITBuilder().setNumCompileThreads(Threads).create());
  cantFail(ENABLE_DEBUGGER_SUPPORT(*Jit));
  return Jit;
}

// LLVM's two symbols are looked up at run time, to avoid a copy relocation.
inline jit_descriptor &descriptor() {
  return *static_cast<jit_descriptor *>(dlsym(RTLD_DEFAULT, "__jit_debug_descriptor"));
}
inline void callHook() { reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "__jit_debug_register_code"))(); }

// One function, loaded by RuntimeDyld and ready to be shown to a listener.
struct LoadedCode {
  std::unique_ptr<MemoryBuffer> Buffer;
  std::unique_ptr<object::ObjectFile> Object;
  SectionMemoryManager Memory;
  RuntimeDyld Loader{Memory, Memory};
  std::unique_ptr<RuntimeDyld::LoadedObjectInfo> Info;
  bool DeregistersFrames = true;

  explicit LoadedCode(const std::string &Name)
      : Buffer(compile(makeModule(Name))), Object(cantFail(object::ObjectFile::createObjectFile(*Buffer))),
        Info(Loader.loadObject(*Object)) {
    Loader.finalizeWithMemoryManagerLocking();
  }

  ~LoadedCode() {
    if (DeregistersFrames)
      Memory.deregisterEHFrames();
  }
};
