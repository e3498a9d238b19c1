// What the MLIR engine needs and MLIR's C API lacks. src/mlir/sys.rs declares these functions.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"
#include "mlir/Target/LLVMIR/LLVMTranslationInterface.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

extern "C" {

// The translations that mlir-runner has.
void jitsan_mlir_offer_all_translations(MlirDialectRegistry Registry) {
  registerAllToLLVMIRTranslations(*unwrap(Registry));
}

// The translations that MLIR's own engine adds to its caller's context.
void jitsan_mlir_add_engine_translations(MlirContext Context) {
  DialectRegistry Registry;
  registerBuiltinDialectTranslation(Registry);
  registerLLVMDialectTranslation(Registry);
  registerOpenMPDialectTranslation(Registry);
  unwrap(Context)->appendDialectRegistry(Registry);
}

bool jitsan_mlir_has_translation(MlirOperation Operation) {
  Dialect *Home = unwrap(Operation)->getDialect();
  return Home && Home->getRegisteredInterface<LLVMTranslationDialectInterface>();
}

// Text or bytecode, under a name, and with AddsModule in a module unless it is one already.
MlirOperation jitsan_mlir_parse(MlirContext Context, MlirStringRef Source, MlirStringRef Name, bool AddsModule) {
  llvm::SourceMgr Sources;
  Sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(unwrap(Source), unwrap(Name)), {});
  if (!AddsModule)
    return wrap(parseSourceFile(Sources, unwrap(Context)).release());
  return wrap(parseSourceFile<ModuleOp>(Sources, unwrap(Context)).release().getOperation());
}

// Parses as above, and calls Reply with true and the whole text, or with false and the first error. The C API prints
// only in pieces, which a forked child has nowhere to collect.
void jitsan_mlir_print(MlirContext Context, MlirStringRef Source, MlirStringRef Name, bool AddsModule,
                       void (*Reply)(bool, MlirStringRef, const void *), const void *Data) {
  const ScopedDiagnosticHandler Handler(unwrap(Context), [&](Diagnostic &Said) {
    if (Said.getSeverity() == DiagnosticSeverity::Error)
      Reply(false, wrap(StringRef(Said.str())), Data);
  });
  if (const OwningOpRef<Operation *> Parsed = unwrap(jitsan_mlir_parse(Context, Source, Name, AddsModule))) {
    std::string Text;
    llvm::raw_string_ostream Stream(Text);
    Parsed.get()->print(Stream, OpPrintingFlags().enableDebugInfo().printGenericOpForm());
    Reply(true, wrap(StringRef(Text)), Data);
  }
}

// The first file, line and column in a location of any kind. The file is null if it has none.
MlirStringRef jitsan_mlir_place(MlirLocation Location, unsigned *Line, unsigned *Column) {
  auto Place = unwrap(Location)->findInstanceOf<FileLineColRange>();
  if (!Place)
    return {};
  *Line = Place.getStartLine();
  *Column = Place.getStartColumn();
  return wrap(Place.getFilename().getValue());
}

// Calls a library's __mlir_execution_engine_init, and then Each with the symbols that it offers.
void jitsan_mlir_init_library(void *Init, void (*Each)(MlirStringRef, void *, void *), void *Data) {
  llvm::StringMap<void *> Symbols;
  reinterpret_cast<void (*)(llvm::StringMap<void *> &)>(Init)(Symbols);
  for (const auto &Symbol : Symbols)
    Each(wrap(Symbol.getKey()), Symbol.getValue(), Data);
}
}
