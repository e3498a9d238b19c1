// Takes a module apart, which LLVM's C API cannot. split.rs and partition.rs declare these functions.

#include "llvm-c/Core.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Mangler.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/IPO/FunctionImport.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;

namespace {

// Declares in a module just those global values that the code which is moved there refers to.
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

// Takes a constant, and those that are built on it, out of all metadata.
void forgetInMetadata(Constant &Value) {
  if (Value.isUsedByMetadata())
    ValueAsMetadata::handleRAUW(&Value, PoisonValue::get(Value.getType()));
  for (User *Outer : Value.users())
    if (isa<ConstantExpr, ConstantAggregate>(Outer))
      forgetInMetadata(*cast<Constant>(Outer));
}

} // namespace

extern "C" {

// A copy of a module in which the given functions are only declared.
//
// The copy takes over the debug information that belongs to no function, so that each function does not repeat it.
// What is left names no global value, so the functions' own modules can share it with the whole.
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
  for_each(unwrap(Whole)->global_values(), forgetInMetadata);
  return wrap(Copy.release());
}

// Moves a function's body into a new module. Unlike CloneModule, it takes time by the size of that function alone.
LLVMModuleRef jitsan_take_function(LLVMValueRef Wanted) {
  Function &Old = *unwrap<Function>(Wanted);
  const Module &Whole = *Old.getParent();
  auto *Part = new Module(Whole.getName(), Whole.getContext());
  Part->setTargetTriple(Whole.getTargetTriple());
  Part->setDataLayout(Whole.getDataLayout());

  Declarer Declare(*Part);
  ValueToValueMapTy Map;
  auto *New = cast<Function>(MapValue(&Old, Map, RF_None, nullptr, &Declare));
  New->copyAttributesFrom(&Old);
  New->copyMetadata(&Old, 0);
  New->stealArgumentListFrom(Old);
  New->splice(New->end(), &Old);
  RemapFunction(*New, Map, RF_IgnoreMissingLocals | RF_NoModuleLevelChanges, nullptr, &Declare);
  // Its own address is that of its stub, which is in another object.
  New->setVisibility(GlobalValue::DefaultVisibility);
  New->setDSOLocal(false);

  if (NamedMDNode *Units = Whole.getNamedMetadata("llvm.dbg.cu"))
    for (MDNode *Unit : Units->operands())
      Part->getOrInsertNamedMetadata("llvm.dbg.cu")->addOperand(Unit);
  SmallVector<Module::ModuleFlagEntry> Flags;
  Whole.getModuleFlagsMetadata(Flags);
  // A call graph's profile is for a static linker, and must name functions.
  for (const Module::ModuleFlagEntry &Flag : Flags)
    if (Flag.Key->getString() != "CG Profile")
      Part->addModuleFlag(Flag.Behavior, Flag.Key->getString(), Flag.Val);
  return wrap(Part);
}

// The name of a value's symbol, which its calling convention may decorate. It is for LLVMDisposeMessage.
char *jitsan_symbol_name(LLVMValueRef Value) {
  SmallString<128> Name;
  Mangler().getNameWithPrefix(Name, unwrap<GlobalValue>(Value), false);
  return LLVMCreateMessage(Name.c_str());
}

bool jitsan_is_interposable(LLVMValueRef Value) { return unwrap<GlobalValue>(Value)->isInterposable(); }

// It deletes an alias, which a declaration replaces, and a list such as that of the constructors.
void jitsan_make_declaration(LLVMValueRef Value) {
  GlobalValue &Old = *unwrap<GlobalValue>(Value);
  if (Old.hasAppendingLinkage() || !convertToDeclaration(Old))
    Old.eraseFromParent();
}

// Keeps debuggers from finding, in this module's object, the variables that another's defines.
// Those that have no place in memory are kept if KeepsConstants.
void jitsan_keep_own_variables(LLVMModuleRef Share, bool KeepsConstants) {
  SmallVector<DIGlobalVariableExpression *> Defined;
  for (const GlobalVariable &Variable : unwrap(Share)->globals())
    if (!Variable.isDeclarationForLinker())
      Variable.getDebugInfo(Defined);
  const SmallPtrSet<const Metadata *, 32> Own(Defined.begin(), Defined.end());
  for (DICompileUnit *Unit : unwrap(Share)->debug_compile_units()) {
    SmallVector<Metadata *> Kept;
    for (DIGlobalVariableExpression *Variable : Unit->getGlobalVariables())
      if (Own.contains(Variable) || (KeepsConstants && Variable->getExpression()->isConstant()))
        Kept.push_back(Variable);
    Unit->replaceGlobalVariables(MDTuple::get(Unit->getContext(), Kept));
  }
}
}
