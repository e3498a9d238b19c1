/* Usage: llvm_cut_short fork|signal. MCJIT is used correctly, while children are forked or until a handler exits. */

#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/Target.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void compile_once(void) {
  LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef module = LLVMModuleCreateWithNameInContext("m", context);
  LLVMValueRef function = LLVMAddFunction(module, "f", LLVMFunctionType(LLVMVoidTypeInContext(context), 0, 0, 0));
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(context);
  LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(context, function, ""));
  LLVMBuildRetVoid(builder);
  LLVMDisposeBuilder(builder);
  LLVMExecutionEngineRef engine = 0;
  LLVMCreateMCJITCompilerForModule(&engine, module, 0, 0, &(char *){0});
  LLVMGetFunctionAddress(engine, "f");
  LLVMDisposeExecutionEngine(engine);
  LLVMContextDispose(context);
}

static void *compile(void *unused) {
  for (;;)
    compile_once();
  return unused;
}

static void *idle(void *unused) {
  for (;;)
    pause();
  return unused;
}

static void quit(int number) { _exit(number != SIGALRM); }

int main(int argc, char **argv) {
  LLVMLinkInMCJIT();
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  if (strcmp(argv[argc - 1], "signal") == 0) {
    pthread_create(&(pthread_t){0}, 0, idle, 0);
    compile_once();
    signal(SIGALRM, quit);
    ualarm(1000 + getpid() % 50 * 200, 0);
    compile(0);
  }
  for (int i = 0; i < 3; ++i)
    pthread_create(&(pthread_t){0}, 0, compile, 0);
  for (int i = 0; i < 30; ++i)
    fork() == 0 ? _exit(0) : (void)wait(0);
  compile_once();
  _exit(0);
}
