// What compiling needs and LLVM's C API lacks. src/jit/llvm.rs declares these functions.

#include "llvm_versions.hpp"

#include "llvm-c/Core.h"
#include "llvm-c/TargetMachine.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/CodeGen/SelectionDAGNodes.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SmallVectorMemoryBuffer.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;
using namespace jitsan::versions;

namespace {

// Collects an object, and gives up before one that is too large has taken all memory.
struct BoundedStream final : raw_pwrite_stream {
  SmallVector<char, 0> Bytes;
  uint64_t Limit;

  explicit BoundedStream(uint64_t Limit) : Limit(Limit) {}

  void write_impl(const char *Start, size_t Size) override {
    if (Bytes.size() + Size >= Limit) {
      // Nothing is destroyed after a fatal error.
      static_cast<void>(SmallVector<char, 0>(std::move(Bytes)));
      report_fatal_error("its object needs 2 GiB or more, which is the limit for one module");
    }
    Bytes.append(Start, Start + Size);
  }
  void pwrite_impl(const char *Start, size_t Size, uint64_t Offset) override {
    flush();
    std::copy_n(Start, Size, Bytes.begin() + Offset);
  }
  uint64_t current_pos() const override { return Bytes.size(); }
};

// Ends a compilation between two passes, as a fatal error does, once nobody wants its result.
struct CancellationGate final : OptPassGate {
  bool (*IsUnwanted)();

  explicit CancellationGate(bool (*IsUnwanted)()) : IsUnwanted(IsUnwanted) {}

  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef, StringRef) JITSAN_GATE_QUALIFIER override {
    if (IsUnwanted())
      report_fatal_error("its compilation has been abandoned");
    return true;
  }
};

TargetMachine &machine(LLVMTargetMachineRef Machine) { return *reinterpret_cast<TargetMachine *>(Machine); }

} // namespace

extern "C" {

void jitsan_emulate_tls(LLVMTargetMachineRef Machine) { machine(Machine).Options.EmulatedTLS = true; }

bool jitsan_knows_cpu(LLVMTargetMachineRef Machine, const char *Name) {
  return subtarget(machine(Machine)).isCPUStringValid(Name);
}

bool jitsan_knows_feature(LLVMTargetMachineRef Machine, const char *Name) {
  auto Features = subtarget(machine(Machine)).getAllProcessorFeatures();
  return any_of(Features, [&](const SubtargetFeatureKV &Feature) { return name(Feature) == Name; });
}

// How many values one of LLVM's command-line options needs, or -1 if there is no such option.
int jitsan_option_arity(const char *Name) {
  const cl::Option *Option = cl::getRegisteredOptions().lookup(Name);
  return Option ? Option->getValueExpectedFlag() == cl::ValueRequired : -1;
}

// LLVMParseCommandLineOptions hides its errors. This gives a message for LLVMDisposeMessage, or null.
char *jitsan_parse_options(int Count, const char *const *Words) {
  std::string Complaint;
  raw_string_ostream Stream(Complaint);
  return cl::ParseCommandLineOptions(Count, Words, "", &Stream) ? nullptr : LLVMCreateMessage(Complaint.c_str());
}

// Builds the tables that LLVM builds at their first use, destroys at exit, and reads all through a compilation.
void jitsan_build_static_tables() {
  struct Node : SDNode {
    using SDNode::getSDVTList;
  };
  Node::getSDVTList(MVT::i32);
  LibFunc Found{};
  TargetLibraryInfoImpl(Triple()).getLibFunc("free", Found);
  const char Operation = static_cast<char>(dwarf::DW_OP_nop);
  const DWARFExpression Expression(extractor(StringRef(&Operation, 1)), sizeof(void *));
  Expression.begin();
}

// LLVM's own report of a failed allocation clears errno before it aborts.
void jitsan_abort_at_once_without_memory() {
  install_bad_alloc_error_handler([](void *, const char *, bool) { abort(); });
}

// With this flag, a preemptible function is neither inlined nor reasoned about. The C API cannot overwrite a flag.
void jitsan_allow_interposition(LLVMModuleRef Whole) {
  Constant *Yes = ConstantInt::get(Type::getInt32Ty(unwrap(Whole)->getContext()), 1);
  unwrap(Whole)->setModuleFlag(Module::Error, "SemanticInterposition", ConstantAsMetadata::get(Yes));
}

void jitsan_clear_dso_local(LLVMValueRef Value) { unwrap<GlobalValue>(Value)->setDSOLocal(false); }

// Every call must pass the same function.
void jitsan_abandon_when(LLVMModuleRef Whole, bool (*IsUnwanted)()) {
  static auto *Gate = new CancellationGate(IsUnwanted);
  unwrap(Whole)->getContext().setOptPassGate(*Gate);
}

bool jitsan_is_interposable(LLVMValueRef Value) { return unwrap<GlobalValue>(Value)->isInterposable(); }

// From LLVM 23 on, the address of a block is not among that block's users.
bool jitsan_has_labels(LLVMValueRef Value) {
  return any_of(*unwrap<Function>(Value), [](const BasicBlock &Block) { return Block.hasAddressTaken(); });
}

LLVMErrorRef jitsan_read_body(LLVMValueRef Function) { return wrap(unwrap<GlobalValue>(Function)->materialize()); }

LLVMErrorRef jitsan_read_all_bodies(LLVMModuleRef Whole) { return wrap(unwrap(Whole)->materializeAll()); }

// LLVMTargetMachineEmitToMemoryBuffer replaces the module's data layout, and has no limit. It gives null on failure.
LLVMMemoryBufferRef jitsan_emit(LLVMTargetMachineRef Machine, LLVMModuleRef Module, uint64_t Limit) {
  BoundedStream Object(Limit);
  {
    legacy::PassManager Passes;
    if (machine(Machine).addPassesToEmitFile(Passes, Object, nullptr, CodeGenFileType::ObjectFile))
      return nullptr;
    Passes.run(*unwrap(Module));
  }
  Object.flush();
  return wrap(new SmallVectorMemoryBuffer(std::move(Object.Bytes), false));
}
}
