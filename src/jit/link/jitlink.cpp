// Drives JITLink, ORC's linker, which LLVM's C API does not offer. src/jit/link/jitlink.rs declares these functions.

#include "../llvm_versions.hpp"

#include "llvm-c/Error.h"

using namespace llvm;
using namespace llvm::jitlink;
using namespace jitsan::versions;

namespace {

struct Segment {
  uint64_t Protection, Size, Alignment, Address;
  char *Bytes;
};

// What the caller of jitsan_link_begin is asked and told. Each function is given Data.
struct Client {
  void *Data;
  bool (*Allocate)(void *, Segment *, size_t Count);
  void (*Section)(void *, size_t Index, uint64_t Address);
  void (*Common)(void *, const char *Name, size_t Length, uint64_t Address);
  void (*UnwindTable)(void *, uint64_t Address, uint64_t Size);
  void (*Plt)(void *, uint64_t Address, uint64_t Size);
  void (*External)(void *, const char *Name, size_t Length, bool IsWeak);
};

// The client owns the memory, and protects it once it has checked what was written there.
struct Allocation final : JITLinkMemoryManager::InFlightAlloc {
  void finalize(OnFinalizedFunction Done) override { Done(JITLinkMemoryManager::FinalizedAlloc()); }
  void abandon(OnAbandonedFunction Done) override { Done(Error::success()); }
};

// A link that has placed its object, and waits for the addresses of its external symbols.
struct Link final : JITLinkMemoryManager {
  Client Caller{};
  std::shared_ptr<orc::SymbolStringPool> Names = std::make_shared<orc::SymbolStringPool>();
  std::optional<std::string> Failure;
  std::vector<std::pair<size_t, Symbol *>> Sections;
  std::vector<Symbol *> Commons;
  // It owns the graph.
  std::unique_ptr<JITLinkAsyncLookupContinuation> Rest;
  std::vector<AsyncLookupResult::key_type> Externals;

  void allocate(const JITLinkDylib *, LinkGraph &Graph, OnAllocatedFunction Done) override {
    BasicLayout Layout(Graph);
    SmallVector<Segment> Wanted;
    for (auto &[Group, Part] : Layout.segments())
      Wanted.push_back({static_cast<uint64_t>(Group.getMemProt()), Part.ContentSize + Part.ZeroFillSize,
                        Part.Alignment.value(), 0, nullptr});
    if (!Caller.Allocate(Caller.Data, Wanted.data(), Wanted.size()))
      return Done(createStringError("there is no memory for it"));
    const Segment *Given = Wanted.data();
    for (auto &[Group, Part] : Layout.segments()) {
      Part.Addr = orc::ExecutorAddr(Given->Address);
      Part.WorkingMem = Given++->Bytes;
    }
    if (Error Problem = Layout.apply())
      return Done(std::move(Problem));
    Done(std::make_unique<Allocation>());
  }

  void deallocate(std::vector<FinalizedAlloc>, OnDeallocatedFunction Done) override { Done(Error::success()); }

  LLVMErrorRef outcome() const { return Failure ? LLVMCreateStringError(Failure->c_str()) : nullptr; }
};

struct Context final : JITLinkContext {
  Link &State;

  explicit Context(Link &State) : JITLinkContext(nullptr), State(State) {}

  JITLinkMemoryManager &getMemoryManager() override { return State; }
  void notifyFailed(Error Problem) override { State.Failure = toString(std::move(Problem)); }
  void notifyFinalized(JITLinkMemoryManager::FinalizedAlloc) override {}

  // jitsan_link_begin has marked what is live.
  LinkGraphPassFunction getMarkLivePass(const Triple &) const override {
    return [](LinkGraph &) { return Error::success(); };
  }

  Error notifyResolved(LinkGraph &Graph) override {
    const Client &Caller = State.Caller;
    for (auto [Index, Start] : State.Sections)
      Caller.Section(Caller.Data, Index, Start->getAddress().getValue());
    for (const Symbol *Common : State.Commons) {
      const StringRef Name = text(Common->getName());
      Caller.Common(Caller.Data, Name.data(), Name.size(), Common->getAddress().getValue());
    }
    for (const auto &[Name, Tell] : {std::pair(".eh_frame", Caller.UnwindTable), std::pair("$__STUBS", Caller.Plt)})
      if (const Section *Found = Graph.findSectionByName(Name)) {
        const SectionRange Range(*Found);
        Tell(Caller.Data, Range.getStart().getValue(), Range.getSize());
      }
    return Error::success();
  }

  void lookup(const LookupMap &Symbols, std::unique_ptr<JITLinkAsyncLookupContinuation> Rest) override {
    for (const auto &[Name, Flags] : Symbols) {
      const bool IsWeak = Flags == jitlink::SymbolLookupFlags::WeaklyReferencedSymbol;
      State.Caller.External(State.Caller.Data, text(Name).data(), text(Name).size(), IsWeak);
      State.Externals.push_back(Name);
    }
    State.Rest = std::move(Rest);
  }
};

} // namespace

extern "C" {

// Places an object in memory. It always sets Begun, and Object must live until that has been disposed of.
//
// Each section that has been given the address `N << 32` is kept, and reported with the index N.
LLVMErrorRef jitsan_link_begin(const char *Name, const char *Object, size_t Size, const Client *Caller, void **Begun) {
  auto *State = new Link;
  *Begun = State;
  State->Caller = *Caller;
  const MemoryBufferRef Buffer(StringRef(Object, Size), Name);
  auto Parsed = readGraph(Buffer, State->Names);
  if (!Parsed)
    return wrap(Parsed.takeError());
  LinkGraph &Graph = **Parsed;
  for (Symbol *Defined : Graph.defined_symbols())
    if (Defined->getBlock().isZeroFill() && !Defined->getBlock().getAddress() && Defined->hasName()) {
      Defined->setLive(true);
      State->Commons.push_back(Defined);
    }
  for (Block *Section : Graph.blocks())
    if (const uint64_t Index = Section->getAddress().getValue() >> 32)
      State->Sections.emplace_back(Index, &Graph.addAnonymousSymbol(*Section, 0, 0, false, true));
  jitlink::link(std::move(*Parsed), std::make_unique<Context>(*State));
  return State->outcome();
}

// Applies the relocations. Addresses has one for each external symbol, in the order in which they were reported.
LLVMErrorRef jitsan_link_finish(void *Begun, const uint64_t *Addresses) {
  Link &State = *static_cast<Link *>(Begun);
  AsyncLookupResult Found;
  for (auto &Name : std::exchange(State.Externals, {}))
    Found[std::move(Name)] = {orc::ExecutorAddr(*Addresses++), JITSymbolFlags::Exported};
  if (auto Rest = std::move(State.Rest))
    Rest->run(std::move(Found));
  return State.outcome();
}

void jitsan_link_dispose(void *Begun) { delete static_cast<Link *>(Begun); }
}
