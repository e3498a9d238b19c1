// The plugin for JITLink. Include jitsan.hpp.

#pragma once

#include "../jitsan.h"

#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/Object/ELF.h"

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace jitsan::detail {

// An object on its way through the linker, and where its sections end up.
class Linking {
public:
  // Before any pass has run, a block with contents still points at its section in the object.
  Linking(llvm::jitlink::LinkGraph &Graph, llvm::StringRef Object) : Bytes(Object.str()) {
    auto File = llvm::expectedToOptional(llvm::object::ELF64LEFile::create(Bytes));
    const auto Sections = File ? llvm::expectedToOptional(File->sections()) : std::nullopt;
    if (!Sections)
      return;
    Addresses.resize(Sections->size());
    std::map<const char *, size_t> ByContents;
    for (size_t Index = 0; Index < Sections->size(); ++Index) {
      const auto &Section = (*Sections)[Index];
      const auto Name = llvm::expectedToOptional(File->getSectionName(Section));
      if (!Name || !(Section.sh_flags & llvm::ELF::SHF_ALLOC))
        continue;
      ByName.emplace(Name->str(), Index);
      if (Section.sh_type != llvm::ELF::SHT_NOBITS && Section.sh_size != 0)
        ByContents[Object.data() + Section.sh_offset] = Index;
    }
    for (const llvm::jitlink::Block *Block : Graph.blocks())
      if (const auto Found = Block->isZeroFill() ? ByContents.end() : ByContents.find(Block->getContent().data());
          Found != ByContents.end())
        ByBlock[Block] = Found->second;
  }

  bool isElf() const { return !Addresses.empty(); }

  // Sections of one name merge in the graph, so those are followed by their blocks.
  void locate(llvm::jitlink::LinkGraph &Graph) {
    for (llvm::jitlink::Section &Section : Graph.sections()) {
      const std::string Name = Section.getName().str();
      if (ByName.count(Name) == 1)
        Addresses[ByName.find(Name)->second] = llvm::jitlink::SectionRange(Section).getStart().getValue();
      else
        for (const llvm::jitlink::Block *Block : Section.blocks())
          if (const auto Found = ByBlock.find(Block); Found != ByBlock.end())
            Addresses[Found->second] = Block->getAddress().getValue();
    }
  }

  jitsan_image image() const { return {Bytes.data(), Bytes.size(), Addresses.data(), Addresses.size()}; }

private:
  std::string Bytes;
  std::vector<uint64_t> Addresses;
  std::multimap<std::string, size_t> ByName;
  std::map<const llvm::jitlink::Block *, size_t> ByBlock;
};

// A load that is reported as freed when this goes.
class Load {
public:
  Load() = default;
  Load(const Load &) = delete;
  Load &operator=(const Load &) = delete;
  ~Load() { jitsan_notify_freeing_object(key()); }

  // A counter would not do: each library that includes this header may get its own. The high bit keeps clear of the
  // addresses that listeners use as keys.
  uint64_t key() const { return reinterpret_cast<uintptr_t>(this) | uint64_t{1} << 62; }
};

// Registers an object before its symbols are ready, and unregisters it before its memory is freed.
class Plugin final : public llvm::orc::ObjectLinkingLayer::Plugin {
  using Responsibility = llvm::orc::MaterializationResponsibility;
  using ResourceKey = llvm::orc::ResourceKey;

public:
  void notifyMaterializing(Responsibility &Link, llvm::jitlink::LinkGraph &Graph, llvm::jitlink::JITLinkContext &,
                           llvm::MemoryBufferRef Object) override {
    // A graph that was built by hand has no object.
    auto New =
        Object.getBuffer().starts_with("\177ELF\2\1") ? std::make_shared<Linking>(Graph, Object.getBuffer()) : nullptr;
    const std::lock_guard Held(Lock);
    Pending.erase(&Link);
    if (New && New->isElf())
      Pending[&Link] = std::move(New);
  }

  void modifyPassConfig(Responsibility &Link, llvm::jitlink::LinkGraph &,
                        llvm::jitlink::PassConfiguration &Passes) override {
    const std::lock_guard Held(Lock);
    if (const auto Found = Pending.find(&Link); Found != Pending.end())
      Passes.PostAllocationPasses.push_back([Object = Found->second](llvm::jitlink::LinkGraph &Graph) {
        Object->locate(Graph);
        return llvm::Error::success();
      });
  }

  llvm::Error notifyEmitted(Responsibility &Link) override {
    const auto Object = take(Link);
    if (!Object)
      return llvm::Error::success();
    const jitsan_image Image = Object->image();
    // If another plugin fails after this, the code is freed and we are not told. Entries that are made this way are
    // evicted before anything is loaded over them.
    auto New = std::make_unique<Load>();
    if (jitsan_notify_object_loaded(New->key(), &Image, nullptr) != JITSAN_OK)
      return llvm::createStringError(llvm::Twine("jitsan: ") + jitsan_last_error());
    // It fails if the tracker has been removed meanwhile, and the linker is about to free the code.
    return Link.withResourceKeyDo([&](ResourceKey Owner) {
      const std::lock_guard Held(Lock);
      Registered.emplace(Owner, std::move(New));
    });
  }

  llvm::Error notifyFailed(Responsibility &Link) override {
    take(Link);
    return llvm::Error::success();
  }

  llvm::Error notifyRemovingResources(llvm::orc::JITDylib &, ResourceKey Owner) override {
    const std::lock_guard Held(Lock);
    Registered.erase(Owner);
    return llvm::Error::success();
  }

  void notifyTransferringResources(llvm::orc::JITDylib &, ResourceKey To, ResourceKey From) override {
    const std::lock_guard Held(Lock);
    while (const auto Entry = To == From ? Entries::node_type() : Registered.extract(From))
      Registered.emplace(To, std::move(Entry.mapped()));
  }

private:
  using Entries = std::multimap<ResourceKey, std::unique_ptr<Load>>;

  std::shared_ptr<Linking> take(Responsibility &Link) {
    const std::lock_guard Held(Lock);
    const auto Entry = Pending.extract(&Link);
    return Entry ? Entry.mapped() : nullptr;
  }

  std::mutex Lock;
  std::map<const Responsibility *, std::shared_ptr<Linking>> Pending;
  Entries Registered;
};

} // namespace jitsan::detail
