// A backend with its own LLJIT, which loads, runs and removes one function.

#include "jitsan.hpp"

#include "llvm/AsmParser/Parser.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

using namespace llvm;

int main() {
  const ExitOnError Check;
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  const auto Jit = Check(orc::LLJITBuilder().create());
  Check(jitsan::enableDebuggerSupport(*Jit)); // In place of orc::enableDebuggerSupport.

  auto Context = std::make_unique<LLVMContext>();
  SMDiagnostic Diagnostic;
  auto Source = parseAssemblyString("define i32 @answer() { ret i32 42 }", Diagnostic, *Context);
  const auto Tracker = Jit->getMainJITDylib().createResourceTracker();
  Check(Jit->addIRModule(Tracker, {std::move(Source), std::move(Context)}));

  const int Answer = Check(Jit->lookup("answer")).toPtr<int()>()();
  outs() << "answer " << Answer << ", registered " << jitsan_count();
  Check(Tracker->remove());
  outs() << ", then " << jitsan_count() << "\n";
}
