// A backend on mlir::ExecutionEngine. With ON_JITSAN, one line makes it use jitsan's.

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

int twice(int Number) { return 2 * Number; }

} // namespace

int main() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  mlir::MLIRContext Context(mlir::MLIRContext::Threading::DISABLED);
  Context.loadDialect<mlir::LLVM::LLVMDialect>();
  mlir::registerBuiltinDialectTranslation(Context);
  mlir::registerLLVMDialectTranslation(Context);
  const auto Module = mlir::parseSourceString<mlir::ModuleOp>(Source, &Context);
  const llvm::ExitOnError Check;

  int Transforms = 0;
  const auto Optimise = mlir::makeOptimizingTransformer(2, 0, nullptr);
  const auto Transform = [&](llvm::Module *Ir) { return ++Transforms, Optimise(Ir); };
  mlir::ExecutionEngineOptions Options;
  Options.transformer = Transform;
  Options.enablePerfNotificationListener = false;
  for (int Round = 1; Round <= 3; ++Round) {
    const std::unique_ptr<Engine> Jit = Check(Engine::create(*Module, Options));
    Jit->registerSymbols([](llvm::orc::MangleAndInterner Intern) {
      return llvm::orc::SymbolMap{
          {Intern("twice"), {llvm::orc::ExecutorAddr::fromPtr(twice), llvm::JITSymbolFlags::Exported}}};
    });
    int Result = 0;
    Check(Jit->invoke("kernel", Round, Engine::result(Result)));
    const int Base = *static_cast<int *>(Check(Jit->lookup("base")));
    const bool IsRefused = llvm::errorToBool(Jit->invokePacked("absent"));
    llvm::outs() << Result << ' ' << Base << ' ' << Transforms << ' ' << IsRefused << '\n';
  }
}
