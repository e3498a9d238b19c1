// All that differs between LLVM 19 and 23, as far as the C++ shims are concerned.

#pragma once

#include "llvm/ExecutionEngine/JITLink/JITLink.h"
#include "llvm/ExecutionEngine/Orc/SymbolStringPool.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Target/TargetMachine.h"

#if LLVM_VERSION_MAJOR >= 21
#include "llvm/DebugInfo/DWARF/LowLevel/DWARFExpression.h"
// It follows the parameters of OptPassGate::shouldRunPass.
#define JITSAN_GATE_QUALIFIER const
#else
#include "llvm/DebugInfo/DWARF/DWARFExpression.h"
#define JITSAN_GATE_QUALIFIER
#endif

namespace jitsan::versions {

using namespace llvm;

#if LLVM_VERSION_MAJOR >= 20
inline StringRef text(const orc::SymbolStringPtr &Name) { return *Name; }

inline auto readGraph(MemoryBufferRef Object, const std::shared_ptr<orc::SymbolStringPool> &Names) {
  return jitlink::createLinkGraphFromObject(Object, Names);
}
#else
inline StringRef text(StringRef Name) { return Name; }

inline auto readGraph(MemoryBufferRef Object, const std::shared_ptr<orc::SymbolStringPool> &) {
  return jitlink::createLinkGraphFromObject(Object);
}
#endif

#if LLVM_VERSION_MAJOR >= 23
inline const MCSubtargetInfo &subtarget(const TargetMachine &Machine) { return Machine.getMCSubtargetInfo(); }
inline StringRef name(const SubtargetFeatureKV &Feature) { return Feature.key(); }
inline DataExtractor extractor(StringRef Bytes) { return {Bytes, true}; }
#else
inline const MCSubtargetInfo &subtarget(const TargetMachine &Machine) { return *Machine.getMCSubtargetInfo(); }
inline StringRef name(const SubtargetFeatureKV &Feature) { return Feature.Key; }
inline DataExtractor extractor(StringRef Bytes) { return {Bytes, true, sizeof(void *)}; }
#endif

} // namespace jitsan::versions
