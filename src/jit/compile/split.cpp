// Copies parts of a module, which LLVM's C API cannot. src/jit/compile/split.rs declares these functions.

#include "llvm-c/Core.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;

namespace {

// Declares in a module just those global values that the code which is copied there refers to.
struct Declarer final : ValueMaterializer {
  Module &Into;

  explicit Declarer(Module &Into) : Into(Into) {}

  Value *materialize(Value *Wanted) override {
    const auto *Old = dyn_cast<GlobalValue>(Wanted);
    if (!Old)
      return nullptr;
    const auto Linkage = Old->hasExternalWeakLinkage() ? Old->getLinkage() : GlobalValue::ExternalLinkage;
    if (auto *Type = dyn_cast<FunctionType>(Old->getValueType())) {
      Function *New = Function::Create(Type, Linkage, Old->getAddressSpace(), Old->getName(), &Into);
      if (const auto *Callee = dyn_cast<Function>(Old)) {
        New->setCallingConv(Callee->getCallingConv());
        New->setAttributes(Callee->getAttributes());
      }
      return New;
    }
    const auto *Variable = dyn_cast<GlobalVariable>(Old);
    auto *New = new GlobalVariable(Into, Old->getValueType(), Variable && Variable->isConstant(), Linkage, nullptr,
                                   Old->getName(), nullptr, Old->getThreadLocalMode(), Old->getAddressSpace());
    New->setAlignment(Variable ? Variable->getAlign() : Align(1));
    return New;
  }
};

} // namespace

extern "C" {

// A copy of a module in which the given functions are only declared.
//
// The copy takes over the debug information that belongs to no function, so that each function does not repeat it.
LLVMModuleRef jitsan_copy_without(LLVMModuleRef Whole, LLVMValueRef *Functions, size_t Count) {
  const SmallPtrSet<const Value *, 32> Left(unwrap(Functions), unwrap(Functions) + Count);
  ValueToValueMapTy Map;
  auto Copy = CloneModule(*unwrap(Whole), Map, [&](const GlobalValue *Value) { return !Left.contains(Value); });
  for (DICompileUnit *Unit : unwrap(Whole)->debug_compile_units()) {
    Unit->replaceGlobalVariables(nullptr);
    Unit->replaceEnumTypes(nullptr);
    Unit->replaceRetainedTypes(nullptr);
    Unit->replaceImportedEntities(nullptr);
    Unit->replaceMacros(nullptr);
  }
  return wrap(Copy.release());
}

// A new module that defines one function. Unlike CloneModule, it takes time by the size of that function alone.
LLVMModuleRef jitsan_copy_function(LLVMValueRef Wanted) {
  Function &Old = *unwrap<Function>(Wanted);
  const Module &Whole = *Old.getParent();
  auto *Part = new Module(Whole.getName(), Whole.getContext());
  Part->setTargetTriple(Whole.getTargetTriple());
  Part->setDataLayout(Whole.getDataLayout());

  Declarer Declare(*Part);
  ValueToValueMapTy Map;
  auto *New = cast<Function>(MapValue(&Old, Map, RF_None, nullptr, &Declare));
  for (auto [From, To] : zip(Old.args(), New->args())) {
    To.setName(From.getName());
    Map[&From] = &To;
  }
  SmallVector<ReturnInst *> Returns;
  CloneFunctionInto(New, &Old, Map, CloneFunctionChangeType::DifferentModule, Returns, "", nullptr, nullptr, &Declare);
  // Its own address is that of its stub, which is in another object.
  New->setVisibility(GlobalValue::DefaultVisibility);
  New->setDSOLocal(false);

  if (const NamedMDNode *Flags = Whole.getModuleFlagsMetadata())
    for (const MDNode *Flag : Flags->operands())
      Part->getOrInsertModuleFlagsMetadata()->addOperand(MapMetadata(Flag, Map, RF_None, nullptr, &Declare));
  // CloneFunctionInto adds this list even if there is no debug information, and a reader would warn of it.
  if (NamedMDNode *Units = Part->getNamedMetadata("llvm.dbg.cu"); Units && Units->getNumOperands() == 0)
    Units->eraseFromParent();
  return wrap(Part);
}
}
