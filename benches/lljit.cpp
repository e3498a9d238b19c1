// The peer for what cycles.rs does, and a C++ host for both. Each mode prints a figure, and then what `main` returned.
//
// Usage: lljit whole 1 FILE                  nanoseconds to compile a module at O2, and call `main`
//        lljit live COUNT FILE               resident bytes for each of that many copies of a module
//        lljit throw COUNT FILE              nanoseconds for a throw in the host, beside those copies
//        lljit throw-on-jitsan COUNT FILE    the same with the copies on jitsan

#include "../tests/subjects/llvm/llvm_subject.h"
#include "jitsan.h"
#include "read_module.h"

#include "llvm/Passes/PassBuilder.h"

#include <chrono>
#include <fstream>
#include <mlir-c/ExecutionEngine.h>
#include <unistd.h>

template <class F> static double nanoseconds(F Work) {
  const auto Start = std::chrono::steady_clock::now();
  Work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - Start).count();
}

static double residentBytes() {
  double Size = 0, Resident = 0;
  std::ifstream("/proc/self/statm") >> Size >> Resident;
  return Resident * getpagesize();
}

static void optimise(Module &Code) {
  auto Machine = cantFail(cantFail(JITTargetMachineBuilder::detectHost()).createTargetMachine());
  PipelineTuningOptions Tuning;
  Tuning.SLPVectorization = true;
  PassBuilder Builder(Machine.get(), Tuning);
  LoopAnalysisManager Loops;
  FunctionAnalysisManager Functions;
  CGSCCAnalysisManager Components;
  ModuleAnalysisManager Modules;
  Builder.registerLoopAnalyses(Loops);
  Builder.registerFunctionAnalyses(Functions);
  Builder.registerCGSCCAnalyses(Components);
  Builder.registerModuleAnalyses(Modules);
  Builder.crossRegisterProxies(Loops, Functions, Components, Modules);
  Builder.buildPerModuleDefaultPipeline(OptimizationLevel::O2).run(Code, Modules);
}

static LLJIT &newJit(CodeGenOptLevel Level) {
  auto Target = cantFail(JITTargetMachineBuilder::detectHost());
  Target.setCodeGenOptLevel(Level);
  LLJIT &Jit = *cantFail(LLJITBuilder().setJITTargetMachineBuilder(Target).create()).release();
  cantFail(enableDebuggerSupport(Jit));
  return Jit;
}

// All copies share one JITDylib, which costs LLJIT the least, so each has names of its own.
static int addAndCall(LLJIT &Jit, ThreadSafeModule Source, int Number) {
  const std::string Suffix = "." + std::to_string(Number);
  Source.withModuleDo([&](Module &Code) {
    for (GlobalValue &Value : Code.global_values())
      if (!Value.isDeclaration() && !Value.hasLocalLinkage())
        Value.setName(Value.getName().str() + Suffix);
  });
  cantFail(Jit.addIRModule(std::move(Source)));
  return cantFail(Jit.lookup("main" + Suffix)).toPtr<int()>()();
}

static int addAndCallOnJitsan(ThreadSafeModule Source) {
  const jitsan_mlir_options Options{0, "native", "", true, 0, nullptr};
  const MlirExecutionEngine Engine{jitsan_mlir_engine_from_ir(wrap(Source.getModuleUnlocked()), &Options)};
  return reinterpret_cast<int (*)()>(mlirExecutionEngineLookup(Engine, {"main", 4}))();
}

[[gnu::noinline]] static void fail() { throw 1; }

static void throwAndCatch(int Times) {
  for (int Caught = 0; Caught < Times;) {
    try {
      fail();
    } catch (int One) {
      Caught += One;
    }
  }
}

int main(int argc, char **argv) {
  const Arguments Setup(1, argv, 0);
  if (argc != 4)
    return 2;
  const StringRef Mode = argv[1];
  const char *File = argv[3];
  const int Count = atoi(argv[2]);
  LLJIT &Jit = newJit(Mode == "whole" ? CodeGenOptLevel::Default : CodeGenOptLevel::None);
  int Result = 0;
  auto Add = [&](ThreadSafeModule Source, int Number) {
    if (Mode == "whole")
      Source.withModuleDo(optimise);
    Result =
        Mode == "throw-on-jitsan" ? addAndCallOnJitsan(std::move(Source)) : addAndCall(Jit, std::move(Source), Number);
  };

  ThreadSafeModule First = readModule(File);
  double Figure = nanoseconds([&] { Add(std::move(First), 0); });
  if (Mode != "whole") {
    const double Before = residentBytes();
    for (int Number = 1; Number <= Count; ++Number)
      Add(readModule(File), Number);
    Figure = (residentBytes() - Before) / Count;
  }
  if (Mode.starts_with("throw")) {
    // The unwinder sorts the tables at the first throw.
    throwAndCatch(1);
    Figure = nanoseconds([] { throwAndCatch(100); }) / 100;
  }
  printf("%f %d\n", Figure, Result);
  fflush(stdout);
  _exit(0);
}
