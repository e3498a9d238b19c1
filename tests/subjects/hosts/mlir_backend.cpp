// A backend on mlir::ExecutionEngine. With ON_JITSAN, one line makes it use jitsan's, and an argument asks for tiers.

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "llvm/Support/TargetSelect.h"

#ifdef ON_JITSAN
#include "jitsan/execution_engine.hpp"
using Engine = jitsan::ExecutionEngine;
#else
using Engine = mlir::ExecutionEngine;
#endif

namespace {

constexpr const char *Source = R"(
  llvm.func @twice(i32) -> i32
  llvm.mlir.global @base(0 : i32) : i32
  llvm.mlir.global_ctors ctors = [@set], priorities = [0 : i32], data = [#llvm.zero]
  llvm.func @set() {
    %place = llvm.mlir.addressof @base : !llvm.ptr
    %value = llvm.mlir.constant(100 : i32) : i32
    llvm.store %value, %place : i32, !llvm.ptr
    llvm.return
  }
  llvm.func @_mlir_ciface_kernel(%n : i32) -> i32 {
    %place = llvm.mlir.addressof @base : !llvm.ptr
    %base = llvm.load %place : !llvm.ptr -> i32
    %doubled = llvm.call @twice(%n) : (i32) -> i32
    %sum = llvm.add %base, %doubled : i32
    llvm.return %sum : i32
  })";

const char *Caller;

int twice(int Number) {
  Caller = static_cast<const char *>(__builtin_return_address(0)) - 1;
  return 2 * Number;
}

llvm::orc::SymbolMap hostSymbols(llvm::orc::MangleAndInterner Intern) {
  return {{Intern("twice"), {llvm::orc::ExecutorAddr::fromPtr(twice), llvm::JITSymbolFlags::Exported}}};
}

#ifdef ON_JITSAN
// Calls a kernel until its code has been optimised, and gives its last result.
int untilOptimised(void (*Kernel)(void **)) {
  int Number = 1, Result = 0;
  void *Arguments[] = {&Number, &Result};
  const auto Note = [](const jitsan_frame *Frame, void *IsOptimised) {
    *static_cast<bool *>(IsOptimised) =
        llvm::StringRef(Frame->module.data, Frame->module.size).starts_with("optimised");
  };
  for (bool IsOptimised = false; !IsOptimised; jitsan_symbolize(Caller, Note, &IsOptimised))
    Kernel(Arguments);
  return Result;
}

void inTiers(mlir::ModuleOp Module) {
  const auto InCpp = llvm::cantFail(Engine::createTiered(Module));
  InCpp->registerSymbols(hostSymbols);
  InCpp->initialize();
  llvm::outs() << untilOptimised(llvm::cantFail(InCpp->lookupPacked("_mlir_ciface_kernel"))) << ' ';

  const jitsan_mlir_options Options{2, nullptr, nullptr, true, 0, nullptr};
  const MlirExecutionEngine InC{jitsan_mlir_tiered_engine(Module.getAsOpaquePointer(), &Options)};
  mlirExecutionEngineRegisterSymbol(InC, wrap(llvm::StringRef("twice")), reinterpret_cast<void *>(twice));
  mlirExecutionEngineInitialize(InC);
  void *Kernel = mlirExecutionEngineLookupPacked(InC, wrap(llvm::StringRef("_mlir_ciface_kernel")));
  llvm::outs() << untilOptimised(reinterpret_cast<void (*)(void **)>(Kernel)) << '\n';
  mlirExecutionEngineDestroy(InC);
}
#endif

} // namespace

int main([[maybe_unused]] int Count, char **) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  mlir::MLIRContext Context(mlir::MLIRContext::Threading::DISABLED);
  Context.loadDialect<mlir::LLVM::LLVMDialect>();
  mlir::registerBuiltinDialectTranslation(Context);
  mlir::registerLLVMDialectTranslation(Context);
  const auto Module = mlir::parseSourceString<mlir::ModuleOp>(Source, &Context);
  const llvm::ExitOnError Check;
#ifdef ON_JITSAN
  if (Count > 1)
    return inTiers(*Module), 0;
#endif

  int Transforms = 0;
  const auto Optimise = mlir::makeOptimizingTransformer(2, 0, nullptr);
  const auto Transform = [&](llvm::Module *Ir) { return ++Transforms, Optimise(Ir); };
  mlir::ExecutionEngineOptions Options;
  Options.transformer = Transform;
  Options.enablePerfNotificationListener = false;
  for (int Round = 1; Round <= 3; ++Round) {
    const std::unique_ptr<Engine> Jit = Check(Engine::create(*Module, Options));
    Jit->registerSymbols(hostSymbols);
    int Result = 0;
    Check(Jit->invoke("kernel", Round, Engine::result(Result)));
    const int Base = *static_cast<int *>(Check(Jit->lookup("base")));
    const bool IsRefused = llvm::errorToBool(Jit->invokePacked("absent"));
    llvm::outs() << Result << ' ' << Base << ' ' << Transforms << ' ' << IsRefused << '\n';
  }
}
