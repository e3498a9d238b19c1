// Takes a module apart, which LLVM's C API cannot. whole.rs, split.rs and partition.rs declare these functions.

#include "llvm-c/Core.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Mangler.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/IPO/FunctionImport.h"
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

// Takes a constant, and those that are built on it, out of all metadata.
void forgetInMetadata(Constant &Value) {
  if (Value.isUsedByMetadata())
    ValueAsMetadata::handleRAUW(&Value, PoisonValue::get(Value.getType()));
  for (User *Outer : Value.users())
    if (isa<ConstantExpr, ConstantAggregate>(Outer))
      forgetInMetadata(*cast<Constant>(Outer));
}

// Unlike CloneFunctionInto, this shares the debug information, and so takes time by the size of the function alone.
void copyBody(Function &New, const Function &Old, ValueToValueMapTy &Map, Declarer &Declare) {
  New.copyAttributesFrom(&Old);
  New.copyMetadata(&Old, 0);
  for (const Argument &Argument : Old.args()) {
    Map[&Argument] = New.getArg(Argument.getArgNo());
    Map[&Argument]->setName(Argument.getName());
  }
  for (const BasicBlock &Block : Old)
    Map[&Block] = CloneBasicBlock(&Block, Map, "", &New);
  DenseMap<DIAssignID *, DIAssignID *> Assignments;
  for (Instruction &Step : instructions(New)) {
    // This hint names functions of the whole module. And an assignment's id may be in only one function.
    Step.setMetadata(LLVMContext::MD_callees, nullptr);
    at::remapAssignID(Assignments, Step);
  }
  RemapFunction(New, Map, RF_IgnoreMissingLocals | RF_NoModuleLevelChanges, nullptr, &Declare);
}

} // namespace

extern "C" {

// A copy of a module in which the given functions are only declared, and that only if the rest uses them.
LLVMModuleRef jitsan_copy_without(LLVMModuleRef Whole, LLVMValueRef *Functions, size_t Count) {
  const SmallPtrSet<const Value *, 32> Left(unwrap(Functions), unwrap(Functions) + Count);
  ValueToValueMapTy Map;
  auto Copy = CloneModule(*unwrap(Whole), Map, [&](const GlobalValue *Value) { return !Left.contains(Value); });
  for (Function &Unused : make_early_inc_range(*Copy))
    if (Unused.isDeclaration() && Unused.use_empty() && !Unused.isUsedByMetadata())
      Unused.eraseFromParent();
  return wrap(Copy.release());
}

// Drops the debug information that belongs to no function, which the module's own object has. What is left names no
// global value, so the functions' own modules can share it with the whole.
void jitsan_detach_metadata(LLVMModuleRef Whole) {
  for (DICompileUnit *Unit : unwrap(Whole)->debug_compile_units()) {
    Unit->replaceGlobalVariables(nullptr);
    Unit->replaceEnumTypes(nullptr);
    Unit->replaceRetainedTypes(nullptr);
    Unit->replaceImportedEntities(nullptr);
    Unit->replaceMacros(nullptr);
  }
  for_each(unwrap(Whole)->global_values(), forgetInMetadata);
}

// A new module that defines a function. Its optimiser may look into the functions and the constants that are Shown.
LLVMModuleRef jitsan_copy_function(LLVMValueRef Wanted, LLVMValueRef *Shown, size_t Count) {
  const Function &Old = *unwrap<Function>(Wanted);
  const Module &Whole = *Old.getParent();
  auto *Part = new Module(Whole.getName(), Whole.getContext());
  Part->setTargetTriple(Whole.getTargetTriple());
  Part->setDataLayout(Whole.getDataLayout());

  Declarer Declare(*Part);
  ValueToValueMapTy Map;
  auto Copy = [&](const Value *Original, GlobalValue::LinkageTypes Linkage) {
    auto *New = cast<GlobalObject>(MapValue(Original, Map, RF_None, nullptr, &Declare));
    if (const auto *Variable = dyn_cast<GlobalVariable>(Original))
      cast<GlobalVariable>(New)->setInitializer(MapValue(Variable->getInitializer(), Map));
    else
      copyBody(*cast<Function>(New), *cast<Function>(Original), Map, Declare);
    New->setLinkage(Linkage);
    // Even the function's own address is that of its stub, which is in another object.
    New->setVisibility(GlobalValue::DefaultVisibility);
    New->setDSOLocal(false);
  };
  Copy(&Old, GlobalValue::ExternalLinkage);
  for (const Value *Other : ArrayRef(unwrap(Shown), Count))
    Copy(Other, GlobalValue::AvailableExternallyLinkage);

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

bool jitsan_takes_function_address(LLVMModuleRef Copy) {
  return any_of(*unwrap(Copy), [](const Function &Used) { return Used.hasAddressTaken(); });
}

// The name of a value's symbol, which its calling convention may decorate. It is for LLVMDisposeMessage.
char *jitsan_symbol_name(LLVMValueRef Value) {
  SmallString<128> Name;
  Mangler().getNameWithPrefix(Name, unwrap<GlobalValue>(Value), false);
  return LLVMCreateMessage(Name.c_str());
}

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
