// What the JIT layer needs and LLVM's C API lacks. src/jit/llvm.rs declares these functions.

#include "llvm-c/Core.h"
#include "llvm-c/Error.h"
#include "llvm-c/Orc.h"
#include "llvm-c/TargetMachine.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/ExecutionEngine/JITLink/JITLink.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Target/TargetMachine.h"

#if LLVM_VERSION_MAJOR < 20
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/StandardInstrumentations.h"
#endif

#include <csetjmp>
#include <cstdio>
#include <mutex>

using namespace llvm;

namespace {

struct Guard {
  std::jmp_buf Return;
  char **Message;
};

thread_local Guard *ActiveGuard = nullptr;

void onFatalError(void *, const char *Reason, bool) {
  if (!ActiveGuard) {
    // Someone else's use of LLVM. It ends the process when we return, as it would have without us.
    std::fprintf(stderr, "LLVM ERROR: %s\n", Reason);
    return;
  }
  *ActiveGuard->Message = LLVMCreateMessage(Reason);
  std::longjmp(ActiveGuard->Return, 1);
}

StringRef nameOf(const jitlink::Symbol &Symbol) {
#if LLVM_VERSION_MAJOR >= 20
  return *Symbol.getName();
#else
  return Symbol.getName();
#endif
}

} // namespace

extern "C" {

// Calls Work. If LLVM reports a fatal error meanwhile, abandons Work and sets Message.
void jitsan_guard(void (*Work)(void *), void *Argument, char **Message) {
  static std::once_flag Installed;
  std::call_once(Installed, [] { install_fatal_error_handler(onFatalError); });
  Guard This{{}, Message};
  Guard *const Outer = ActiveGuard;
  const void *const Trace = SavePrettyStackState();
  ActiveGuard = &This;
  if (setjmp(This.Return) == 0)
    Work(Argument);
  else
    RestorePrettyStackState(Trace);
  ActiveGuard = Outer;
}

void jitsan_emulate_tls(LLVMTargetMachineRef Machine) {
  reinterpret_cast<TargetMachine *>(Machine)->Options.EmulatedTLS = true;
}

bool jitsan_knows_cpu(LLVMTargetMachineRef Machine, const char *Name) {
  return reinterpret_cast<TargetMachine *>(Machine)->getMCSubtargetInfo()->isCPUStringValid(Name);
}

bool jitsan_knows_feature(LLVMTargetMachineRef Machine, const char *Name) {
  auto Features = reinterpret_cast<TargetMachine *>(Machine)->getMCSubtargetInfo()->getAllProcessorFeatures();
  return any_of(Features, [&](const SubtargetFeatureKV &Feature) { return StringRef(Feature.Key) == Name; });
}

#if LLVM_VERSION_MAJOR < 20
// LLVMRunPasses has timers on its stack there, which are linked into a global list. Abandoning it after a fatal error
// would leave that list pointing into the stack, for other threads to write through.
LLVMErrorRef jitsan_run_passes(LLVMModuleRef Module, const char *Passes, LLVMTargetMachineRef Machine, bool Slp) {
  PipelineTuningOptions Tuning;
  Tuning.SLPVectorization = Slp;
  PassInstrumentationCallbacks Callbacks;
  OptNoneInstrumentation OptNone(false);
  OptNone.registerCallbacks(Callbacks);
  PassBuilder Builder(reinterpret_cast<TargetMachine *>(Machine), Tuning, std::nullopt, &Callbacks);
  LoopAnalysisManager Loops;
  FunctionAnalysisManager Functions;
  CGSCCAnalysisManager Cycles;
  ModuleAnalysisManager Modules;
  Builder.registerLoopAnalyses(Loops);
  Builder.registerFunctionAnalyses(Functions);
  Builder.registerCGSCCAnalyses(Cycles);
  Builder.registerModuleAnalyses(Modules);
  Builder.crossRegisterProxies(Loops, Functions, Cycles, Modules);
  ModulePassManager Pipeline;
  if (Error Failure = Builder.parsePassPipeline(Pipeline, Passes))
    return wrap(std::move(Failure));
  Pipeline.run(*unwrap(Module), Modules);
  return nullptr;
}
#endif

// What a module only declares may be anywhere in the address space, whatever its front end assumed.
void jitsan_forget_dso_local(LLVMModuleRef Module) {
  for (GlobalValue &Value : unwrap(Module)->global_values())
    if (Value.isDeclarationForLinker() && Value.hasDefaultVisibility())
      Value.setDSOLocal(false);
}

// Adds an object to a dylib. Object must live until the first lookup there has returned.
//
// Each section that has been given the address `N << 32` gets the symbol `jitsan.N`, which also keeps it from being
// stripped. Stub is added as code under the symbol `jitsan.stub`, and stands for `__dso_handle` and `atexit`.
LLVMErrorRef jitsan_add_object(LLVMOrcObjectLayerRef LayerRef, LLVMOrcJITDylibRef DylibRef, const char *Name,
                               const char *Object, size_t ObjectSize, const char *Stub, size_t StubSize) {
  using namespace jitlink;
  auto *Layer = dyn_cast<orc::ObjectLinkingLayer>(reinterpret_cast<orc::ObjectLayer *>(LayerRef));
  if (!Layer)
    return LLVMCreateStringError("this LLVM does not link with JITLink");
  MemoryBufferRef Buffer(StringRef(Object, ObjectSize), Name);
#if LLVM_VERSION_MAJOR >= 20
  auto Parsed = createLinkGraphFromObject(Buffer, Layer->getExecutionSession().getSymbolStringPool());
#else
  auto Parsed = createLinkGraphFromObject(Buffer);
#endif
  if (!Parsed)
    return wrap(Parsed.takeError());
  LinkGraph &Graph = **Parsed;

  auto Mark = [&](Block &Target, const Twine &Suffix) {
    const auto Symbol = Graph.allocateContent("jitsan." + Suffix);
    Graph.addDefinedSymbol(Target, 0, StringRef(Symbol.data(), Symbol.size()), 0, Linkage::Strong, Scope::Default,
                           false, true);
  };
  for (Block *Section : Graph.blocks())
    if (uint64_t Index = Section->getAddress().getValue() >> 32)
      Mark(*Section, Twine(Index));

  auto &Code = Graph.createSection("jitsan.stub", orc::MemProt::Read | orc::MemProt::Exec);
  Block &StubBlock = Graph.createContentBlock(Code, Graph.allocateContent(ArrayRef(Stub, StubSize)), {}, 16, 0);
  Mark(StubBlock, "stub");
  for (Symbol *External : to_vector(Graph.external_symbols()))
    if (nameOf(*External) == "__dso_handle" || nameOf(*External) == "atexit")
      Graph.makeDefined(*External, StubBlock, 0, StubSize, Linkage::Strong, Scope::Local, true);

  return wrap(Layer->add(*reinterpret_cast<orc::JITDylib *>(DylibRef), std::move(*Parsed)));
}
}
