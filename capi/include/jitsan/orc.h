/* Debugger support for an ORC stack that is built through LLVM's C API, on LLVM 19 or 22. Link with libjitsan_orc.
 *
 *   LLVMOrcLLJITEnableDebugSupport                                 ->  jitsan_orc_enable_debugger_support
 *   LLVMCreateGDBRegistrationListener                              ->  jitsan_orc_gdb_listener
 *   LLVMOrcCreateRTDyldObjectLinkingLayerWithSectionMemoryManager  ->  jitsan_orc_create_rtdyld_layer
 *
 * They register in this process, so the code must run here too. */

#ifndef JITSAN_ORC_H
#define JITSAN_ORC_H

#include <llvm-c/LLJIT.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Keeps each object that the JIT links from now on registered for as long as it is loaded, with either linker. Call it
 * once for a JIT, and do not give its layer a GDB listener as well. */
LLVMErrorRef jitsan_orc_enable_debugger_support(LLVMOrcLLJITRef jit);

/* The process's one listener, for a RuntimeDyld layer. It is never freed. */
LLVMJITEventListenerRef jitsan_orc_gdb_listener(void);

/* A RuntimeDyld layer that leaves no entry and no unwind table behind, even if a tracker is removed while another
 * thread is still emitting its code. Use one of the functions above on it too. */
LLVMOrcObjectLayerRef jitsan_orc_create_rtdyld_layer(LLVMOrcExecutionSessionRef session);

#ifdef __cplusplus
}
#endif

#endif
