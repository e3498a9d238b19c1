// What the JIT layer needs and LLVM's C API lacks. src/jit/llvm.rs declares these functions.

#include "llvm-c/Core.h"
#include "llvm-c/Error.h"
#include "llvm-c/TargetMachine.h"
#include "llvm/Config/llvm-config.h"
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
}
