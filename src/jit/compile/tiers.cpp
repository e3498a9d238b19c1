// The changes to a function's control flow that tiers need and LLVM's C API cannot make. tiers.rs declares these.

#include "llvm-c/Core.h"
#include "llvm/ADT/DepthFirstIterator.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/CycleInfo.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Local.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"
#include "llvm/Transforms/Utils/SSAUpdater.h"

using namespace llvm;

namespace {

// A loop, reducible or not. Sites are numbered from 1 in the order of the headers, and 0 is the function's entry.
struct Site {
  BasicBlock *Header;
  uint32_t Parent = 0;
  // All that the rest of the call needs at the header, in the function's order.
  SmallVector<Value *> Live;

  explicit Site(BasicBlock *Header) : Header(Header) {}

  // The buffer in which those are handed over.
  StructType *state() const {
    return StructType::get(Header->getContext(), map_to_vector(Live, [](Value *One) { return One->getType(); }), true);
  }
};

// Nothing in the result depends on the order of use lists, which bitcode does not keep.
std::vector<Site> loopsOf(Function &Body) {
  CycleInfo Cycles;
  Cycles.compute(Body);
  std::vector<Site> Loops;
  DenseMap<const BasicBlock *, uint32_t> Numbers;
  for (BasicBlock &Block : Body)
    if (const Cycle *Innermost = Cycles.getCycle(&Block); Innermost && Innermost->getHeader() == &Block) {
      Loops.emplace_back(&Block);
      Numbers[&Block] = Loops.size();
    }
  if (Loops.empty())
    return Loops;
  for (Site &Loop : Loops) {
    if (const Cycle *Outer = Cycles.getCycle(Loop.Header)->getParentCycle())
      Loop.Parent = Numbers.lookup(Outer->getHeader());
    append_range(Loop.Live, make_pointer_range(Loop.Header->phis()));
  }

  auto MarkLive = [&](Value &Defined, BasicBlock *Home) {
    SmallPtrSet<BasicBlock *, 16> Seen{Home};
    SmallVector<BasicBlock *> Waiting;
    for (const Use &Used : Defined.uses()) {
      auto *Phi = dyn_cast<PHINode>(Used.getUser());
      Waiting.push_back(Phi ? Phi->getIncomingBlock(Used) : cast<Instruction>(Used.getUser())->getParent());
    }
    while (!Waiting.empty())
      if (BasicBlock *Block = Waiting.pop_back_val(); Seen.insert(Block).second) {
        if (const uint32_t Number = Numbers.lookup(Block))
          Loops[Number - 1].Live.push_back(&Defined);
        append_range(Waiting, predecessors(Block));
      }
  };
  for (Argument &Given : Body.args())
    MarkLive(Given, &Body.getEntryBlock());
  for (Instruction &Step : instructions(Body))
    MarkLive(Step, Step.getParent());
  return Loops;
}

// The values that may hold an exception's selector. Each function numbers the types that it catches in its own way.
SetVector<const Value *> selectorsOf(const Function &Body) {
  SetVector<const Value *> Found;
  for (const BasicBlock &Block : Body)
    if (Block.isLandingPad())
      Found.insert(Block.getLandingPadInst());
  for (size_t Next = 0; Next < Found.size(); ++Next)
    for (const User *Derived : Found[Next]->users())
      if (const auto *Field = dyn_cast<ExtractValueInst>(Derived);
          Field ? !Field->getType()->isPointerTy() : isa<PHINode, SelectInst, InsertValueInst, FreezeInst>(Derived))
        Found.insert(Derived);
  return Found;
}

// Whether another function could not carry it out in this one's place, or take its result over.
bool isBoundToItsFrame(const Instruction &Step) {
  Type *Kind = Step.getType();
  if (!Kind->isVoidTy() && (!Kind->isSized() || Kind->isScalableTy() || Kind->isX86_AMXTy() || Step.isSwiftError()))
    return true;
  const auto *Call = dyn_cast<CallBase>(&Step);
  switch (Call ? Call->getIntrinsicID() : Intrinsic::not_intrinsic) {
  case Intrinsic::not_intrinsic:
    return Call && (Call->isMustTailCall() || Call->hasFnAttr(Attribute::ReturnsTwice));
  case Intrinsic::stackrestore: {
    const auto *Saved = dyn_cast<IntrinsicInst>(Call->getArgOperand(0));
    return !Saved || Saved->getParent() != Step.getParent();
  }
  case Intrinsic::addressofreturnaddress:
  case Intrinsic::eh_dwarf_cfa:
  case Intrinsic::eh_return_i64:
  case Intrinsic::eh_sjlj_setjmp:
  case Intrinsic::frameaddress:
  case Intrinsic::localescape:
  case Intrinsic::returnaddress:
  case Intrinsic::vastart:
    return true;
  default:
    return false;
  }
}

// Unoptimised code would widen a bfloat, by a call that libgcc 12 lacks. And a stack map is of one version alone.
bool needsOneOptimisedVersion(const Instruction &Step) {
  auto IsBfloat = [](const Value *One) { return One->getType()->getScalarType()->isBFloatTy(); };
  const auto *Call = dyn_cast<IntrinsicInst>(&Step);
  const StringRef Callee = Call ? Call->getCalledFunction()->getName() : "";
  return IsBfloat(&Step) || any_of(Step.operand_values(), IsBfloat) ||
         Callee.starts_with("llvm.experimental.stackmap") || Callee.starts_with("llvm.experimental.patchpoint");
}

// Takes one off the count at Counter, ahead of Next. It gives the call of the hook, in a block at the function's end.
CallInst *countDown(IRBuilder<> &Build, Instruction *Next, Constant *Counter) {
  Value *Left = Build.CreateLoad(Build.getInt64Ty(), Counter, true);
  Build.CreateStore(Build.CreateSub(Left, Build.getInt64(1)), Counter, true);
  const DebugLoc Place = Build.getCurrentDebugLocation();
  Instruction *Back = SplitBlockAndInsertIfThen(Build.CreateICmpSLE(Left, Build.getInt64(1)), Next, false);
  Back->getParent()->getSinglePredecessor()->getTerminator()->setDebugLoc(Place);
  Back->getParent()->moveAfter(&Next->getFunction()->back());
  Back->setDebugLoc(Place);
  Build.SetInsertPoint(Back);
  Value *Hook = Build.CreateLoad(Build.getPtrTy(), Build.CreateConstGEP1_64(Build.getInt64Ty(), Counter, 1));
  CallInst *Call = Build.CreateCall(FunctionType::get(Build.getPtrTy(), Build.getPtrTy(), false), Hook, Counter);
  Call->setDoesNotThrow();
  return Call;
}

FunctionType *continuationType(const Function &Body) {
  return FunctionType::get(Body.getReturnType(), PointerType::getUnqual(Body.getContext()), false);
}

} // namespace

extern "C" {

// Puts a function's variables into registers, so that a loop's state is in values, and takes structures apart.
void jitsan_promote_variables(LLVMValueRef Wanted) {
  Function &Body = *unwrap<Function>(Wanted);
  EliminateUnreachableBlocks(Body);
  SmallVector<AllocaInst *> Variables;
  for (Instruction &Step : Body.getEntryBlock())
    if (auto *Variable = dyn_cast<AllocaInst>(&Step); Variable && isAllocaPromotable(Variable))
      Variables.push_back(Variable);
  // Without this, a variable that a turn may leave unset would be carried round its loop, and copied at each edge.
  for (AllocaInst *Variable : Variables)
    for (User *Marker : SmallVector<User *>(Variable->users()))
      if (auto *Start = dyn_cast<IntrinsicInst>(Marker); Start && Start->getIntrinsicID() == Intrinsic::lifetime_start)
        IRBuilder<>(Start).CreateStore(UndefValue::get(Variable->getAllocatedType()), Variable);
  if (!Variables.empty()) {
    DominatorTree Dominators(Body);
    PromoteMemToReg(Variables, Dominators);
  }
  for (Instruction &Step : instructions(Body))
    if (auto *Field = dyn_cast<ExtractValueInst>(&Step))
      if (Value *Inserted = FindInsertedValue(Field->getAggregateOperand(), Field->getIndices()))
        Field->replaceAllUsesWith(Inserted);
  for (BasicBlock &Block : reverse(Body))
    for (Instruction &Step : make_early_inc_range(reverse(Block)))
      if (isa<ExtractValueInst, InsertValueInst>(Step) && Step.use_empty())
        Step.eraseFromParent();
}

// Whether a function can start unoptimised, and can then leave each of its loops for a continuation.
bool jitsan_can_tier(LLVMValueRef Wanted) {
  const Function &Body = *unwrap<Function>(Wanted);
  if (Body.hasFnAttribute(Attribute::Naked) || Body.isPresplitCoroutine() || Body.hasGC() ||
      any_of(instructions(Body), needsOneOptimisedVersion))
    return false;
  SmallVector<std::pair<const BasicBlock *, const BasicBlock *>> Backedges;
  FindFunctionBackedges(Body, Backedges);
  // Other conventions promise tail calls, or keep registers that a call of the continuation would not.
  const bool IsOrdinary = is_contained({CallingConv::C, CallingConv::Fast, CallingConv::Cold}, Body.getCallingConv());
  return Backedges.empty() || (IsOrdinary && !Body.getAttributes().hasAttrSomewhere(Attribute::SwiftError) &&
                               none_of(instructions(Body), isBoundToItsFrame) &&
                               none_of(Body, [](const BasicBlock &Block) { return Block.hasAddressTaken(); }) &&
                               none_of(Backedges, [](const auto &Edge) { return Edge.second->isEHPad(); }));
}

// Has a function count its entry and its loops, in the array Symbol. Each element has Stride bytes, and starts with a
// count and a hook. A loop ends the call in whatever its hook returns. Report is told the parent of each loop.
void jitsan_add_counters(LLVMValueRef Wanted, const char *Symbol, uint64_t Stride, void (*Report)(void *, uint32_t),
                         void *Data) {
  Function &Body = *unwrap<Function>(Wanted);
  const DataLayout &Layout = Body.getParent()->getDataLayout();
  const std::vector<Site> Loops = loopsOf(Body);
  // Only an optimiser reads these, and they take long to copy.
  for (Instruction &Step : instructions(Body))
    Step.dropUnknownNonDebugMetadata();
  BasicBlock &Entry = Body.getEntryBlock();
  IRBuilder<> Build(&Entry, Entry.begin());
  Constant *Sites = Body.getParent()->getOrInsertGlobal(Symbol, Build.getInt8Ty());

  uint64_t Size = 0;
  for (const Site &Loop : Loops)
    Size = std::max<uint64_t>(Size, Layout.getTypeAllocSize(Loop.state()));
  Build.SetCurrentDebugLocation({});
  Value *Buffer = Build.CreateAlloca(ArrayType::get(Build.getInt8Ty(), Size));
  // Those that were left behind the counter would no longer be static.
  const BasicBlock::iterator Start = Entry.getFirstNonPHIOrDbgOrAlloca();
  for (Instruction &Step : make_early_inc_range(make_range(Start, Entry.end())))
    if (auto *Variable = dyn_cast<AllocaInst>(&Step); Variable && Variable->isStaticAlloca())
      Variable->moveBefore(Entry, Start);
  Build.SetInsertPoint(&Entry, Start);
  // A breakpoint on the function then stops where the arguments have their places.
  if (DISubprogram *Scope = Body.getSubprogram())
    Build.SetCurrentDebugLocation(DILocation::get(Body.getContext(), Scope->getScopeLine(), 0, Scope));
  countDown(Build, &*Start, Sites);

  const auto Selectors = selectorsOf(Body);
  for (const auto &[Index, Loop] : enumerate(Loops)) {
    Report(Data, Loop.Parent);
    if (any_of(Loop.Live, [&](const Value *Live) { return Selectors.contains(Live); }))
      continue;
    Instruction *Next = &*Loop.Header->getFirstInsertionPt();
    Build.SetInsertPoint(Next);
    Value *Counter = Build.CreateConstGEP1_64(Build.getInt8Ty(), Sites, (Index + 1) * Stride);
    CallInst *Continuation = countDown(Build, Next, cast<Constant>(Counter));
    BasicBlock *Leave = BasicBlock::Create(Body.getContext(), "", &Body);
    Build.CreateCondBr(Build.CreateIsNull(Continuation), Next->getParent(), Leave);
    Continuation->getParent()->back().eraseFromParent();
    Build.SetInsertPoint(Leave);
    StructType *State = Loop.state();
    for (const auto &[Field, Live] : enumerate(Loop.Live))
      Build.CreateAlignedStore(Live, Build.CreateStructGEP(State, Buffer, Field), Align(1));
    CallInst *Result = Build.CreateCall(continuationType(Body), Continuation, Buffer);
    Result->getType()->isVoidTy() ? Build.CreateRetVoid() : Build.CreateRet(Result);
  }
}

// Moves a function's body into a new function, which takes a call over at the header of a loop. The frame that it
// takes over from stays, so the variables there keep their addresses.
void jitsan_make_continuation(LLVMValueRef Wanted, uint32_t Number, const char *Name) {
  Function &Old = *unwrap<Function>(Wanted);
  const Site Loop = loopsOf(Old)[Number - 1];
  Function &New = *Function::Create(continuationType(Old), GlobalValue::ExternalLinkage, Name, Old.getParent());
  New.addFnAttrs(AttrBuilder(Old.getContext(), Old.getAttributes().getFnAttrs()));
  for (const Attribute::AttrKind Untrue : {Attribute::Memory, Attribute::AllocSize, Attribute::AllocKind})
    New.removeFnAttr(Untrue);
  // The optimiser would turn the loop of a program's own memset into a call of memset. It goes by the name.
  New.addFnAttr(("no-builtin-" + Old.getName()).str());
  New.setPersonalityFn(Old.hasPersonalityFn() ? Old.getPersonalityFn() : nullptr);
  New.setSubprogram(Old.getSubprogram());
  New.splice(New.end(), &Old);

  BasicBlock *Entry = BasicBlock::Create(New.getContext(), "", &New, &New.front());
  IRBuilder<> Build(Entry);
  Build.SetInsertPoint(Build.CreateBr(Loop.Header));
  StructType *State = Loop.state();
  SmallVector<std::pair<Value *, Value *>> Handed;
  for (const auto &[Field, Live] : enumerate(Loop.Live)) {
    Value *Place = Build.CreateStructGEP(State, New.getArg(0), Field);
    Value *Loaded = Build.CreateAlignedLoad(Live->getType(), Place, Align(1));
    if (auto *Phi = dyn_cast<PHINode>(Live); Phi && Phi->getParent() == Loop.Header)
      Phi->addIncoming(Loaded, Entry);
    else
      Handed.emplace_back(Live, Loaded);
  }
  df_iterator_default_set<BasicBlock *> Reached;
  for_each(depth_first_ext(Entry, Reached), [](BasicBlock *) {});
  for (const auto &[Live, Loaded] : Handed) {
    auto *Step = dyn_cast<Instruction>(Live);
    if (!Step || !Reached.contains(Step->getParent())) {
      Live->replaceAllUsesWith(Loaded);
      continue;
    }
    // An outer loop will compute it again.
    SSAUpdater Both;
    Both.Initialize(Step->getType(), Step->getName());
    Both.AddAvailableValue(Entry, Loaded);
    Both.AddAvailableValue(Step->getParent(), Step);
    for (Use *Used : SmallVector<Use *>(make_pointer_range(Step->uses())))
      Both.RewriteUseAfterInsertions(*Used);
  }
  for (Instruction &Step : make_early_inc_range(instructions(New)))
    if (Step.isLifetimeStartOrEnd())
      Step.eraseFromParent();
  for (Argument &Unused : Old.args())
    Unused.replaceAllUsesWith(PoisonValue::get(Unused.getType()));
  EliminateUnreachableBlocks(New);
  Old.deleteBody();
}
}
