// jitsan's MLIR engine, with the interface of mlir::ExecutionEngine in MLIR 22. Link with libjitsan.
//
//   using Engine = mlir::ExecutionEngine;  ->  using Engine = jitsan::ExecutionEngine;
//
// It takes MLIR's own options, but refuses a sectionMemoryMapper and writes no perf dumps.

#pragma once

#include "jitsan.h"

#include "mlir-c/ExecutionEngine.h"
#include "mlir/CAPI/Support.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace jitsan {

class ExecutionEngine {
public:
  using LibraryInitFn = mlir::ExecutionEngine::LibraryInitFn;
  using LibraryDestroyFn = mlir::ExecutionEngine::LibraryDestroyFn;
  static constexpr const char *kLibraryInitFnName = mlir::ExecutionEngine::kLibraryInitFnName;
  static constexpr const char *kLibraryDestroyFnName = mlir::ExecutionEngine::kLibraryDestroyFnName;

  // These are MLIR's, so that a backend's specialisations of Argument serve both engines.
  template <typename T> using Argument = mlir::ExecutionEngine::Argument<T>;
  template <typename T> using Result = mlir::ExecutionEngine::Result<T>;
  template <typename T> static Result<T> result(T &Value) { return Result<T>(Value); }

  ExecutionEngine(const ExecutionEngine &) = delete;
  ExecutionEngine &operator=(const ExecutionEngine &) = delete;
  ~ExecutionEngine() { mlirExecutionEngineDestroy(Engine); }

  // Of a TargetMachine, it takes the CPU, the features and the level.
  static llvm::Expected<std::unique_ptr<ExecutionEngine>>
  create(mlir::Operation *Operation, const mlir::ExecutionEngineOptions &Options = {},
         std::unique_ptr<llvm::TargetMachine> Machine = nullptr) {
    return createBy(jitsan_mlir_engine_from_ir, Operation, Options, std::move(Machine));
  }

  // The code starts unoptimised, and what proves hot gets the IR passes and the code generation of that level. So it
  // needs no optimising transformer, which would run before the first call.
  static llvm::Expected<std::unique_ptr<ExecutionEngine>>
  createTiered(mlir::Operation *Operation, const mlir::ExecutionEngineOptions &Options = {},
               std::unique_ptr<llvm::TargetMachine> Machine = nullptr) {
    return createBy(jitsan_mlir_tiered_engine_from_ir, Operation, Options, std::move(Machine));
  }

  static void setupTargetTripleAndDataLayout(llvm::Module *Module, llvm::TargetMachine *Machine) {
    Module->setDataLayout(Machine->createDataLayout());
    Module->setTargetTriple(Machine->getTargetTriple());
  }

  llvm::Expected<void *> lookup(llvm::StringRef Name) const {
    if (void *Address = mlirExecutionEngineLookup(Engine, wrap(Name)))
      return Address;
    return lastError();
  }

  llvm::Expected<void (*)(void **)> lookupPacked(llvm::StringRef Name) const {
    if (void *Address = mlirExecutionEngineLookupPacked(Engine, wrap(Name)))
      return reinterpret_cast<void (*)(void **)>(Address);
    return lastError();
  }

  llvm::Error invokePacked(llvm::StringRef Name, llvm::MutableArrayRef<void *> Arguments = {}) {
    auto Function = lookupPacked(Name);
    if (!Function)
      return Function.takeError();
    initialize();
    (*Function)(Arguments.data());
    return llvm::Error::success();
  }

  template <typename... Types> llvm::Error invoke(llvm::StringRef Name, Types... Arguments) {
    llvm::SmallVector<void *> Packed;
    (Argument<Types>::pack(Packed, Arguments), ...);
    return invokePacked(("_mlir_ciface_" + Name).str(), Packed);
  }

  void initialize() { mlirExecutionEngineInitialize(Engine); }

  void dumpToObjectFile(llvm::StringRef File) { mlirExecutionEngineDumpToObjectFile(Engine, wrap(File)); }

  void registerSymbols(llvm::function_ref<llvm::orc::SymbolMap(llvm::orc::MangleAndInterner)> Symbols) {
    // The session is here only for its pool of names.
    llvm::orc::ExecutionSession Session(llvm::cantFail(llvm::orc::SelfExecutorProcessControl::Create()));
    for (const auto &[Name, Symbol] : Symbols({Session, Layout}))
      mlirExecutionEngineRegisterSymbol(Engine, wrap(*Name), Symbol.getAddress().toPtr<void *>());
    llvm::cantFail(Session.endSession());
  }

private:
  ExecutionEngine(MlirExecutionEngine Engine, const llvm::DataLayout &Layout) : Engine(Engine), Layout(Layout) {}

  static llvm::Expected<std::unique_ptr<ExecutionEngine>> createBy(decltype(jitsan_mlir_engine_from_ir) *Compile,
                                                                   mlir::Operation *Operation,
                                                                   const mlir::ExecutionEngineOptions &Options,
                                                                   std::unique_ptr<llvm::TargetMachine> Machine) {
    if (Options.sectionMemoryMapper)
      return llvm::createStringError("jitsan: the engine maps its own memory, and takes no sectionMemoryMapper");
    if (!Machine)
      if (llvm::Error Failure = hostMachine(Options).moveInto(Machine))
        return Failure;
    llvm::LLVMContext Context;
    const auto Module = Options.llvmModuleBuilder ? Options.llvmModuleBuilder(Operation, Context)
                                                  : mlir::translateModuleToLLVMIR(Operation, Context);
    if (!Module)
      return llvm::createStringError("could not convert to LLVM IR");
    setupTargetTripleAndDataLayout(Module.get(), Machine.get());
    // MLIR's engine has wrapped these by now, which keeps a transformer from discarding them.
    for (llvm::Function &Function : *Module)
      if (Function.hasLinkOnceLinkage())
        Function.setLinkage(llvm::GlobalValue::getWeakLinkage(Function.hasLinkOnceODRLinkage()));
    if (Options.transformer)
      if (llvm::Error Failure = Options.transformer(Module.get()))
        return Failure;

    const auto Paths = llvm::map_to_vector(Options.sharedLibPaths, [](llvm::StringRef Path) { return wrap(Path); });
    const std::string Cpu = Machine->getTargetCPU().str(), Features = Machine->getTargetFeatureString().str();
    const char *const Oldest = Machine->getTargetTriple().isX86() ? "x86-64" : "generic";
    const jitsan_mlir_options Chosen{
        static_cast<int>(Machine->getOptLevel()), Cpu.empty() ? Oldest : Cpu.c_str(), Features.c_str(),
        Options.enableGDBNotificationListener,    static_cast<int>(Paths.size()),     Paths.data()};
    void *const Made = Compile(llvm::wrap(Module.get()), &Chosen);
    if (!Made)
      return lastError();
    return std::unique_ptr<ExecutionEngine>(new ExecutionEngine({Made}, Module->getDataLayout()));
  }

  static llvm::Expected<std::unique_ptr<llvm::TargetMachine>> hostMachine(const mlir::ExecutionEngineOptions &Options) {
    auto Host = llvm::orc::JITTargetMachineBuilder::detectHost();
    if (!Host)
      return Host.takeError();
    Host->setCodeGenOptLevel(Options.jitCodeGenOptLevel.value_or(llvm::CodeGenOptLevel::Default));
    return Host->createTargetMachine();
  }

  static llvm::Error lastError() { return llvm::createStringError(llvm::Twine(jitsan_last_error())); }

  MlirExecutionEngine Engine;
  llvm::DataLayout Layout;
};

} // namespace jitsan
