/* The registry's descriptor and hook.
 *
 * Debuggers find both by name, file-local symbols included. Being file-local, they neither clash with nor interpose on
 * another JIT's. They are in C so that they get an object file to themselves: Rust may merge any two of its own, and
 * another crate's use of these names would then bind to ours. */

#include <stdint.h>

struct descriptor {
  uint32_t version, action;
  void *relevant, *first;
};

static struct descriptor __jit_debug_descriptor = {1, 0, 0, 0};

/* The nop keeps linkers from folding this into other empty functions. */
__attribute__((noinline)) static void __jit_debug_register_code(void) { __asm__ volatile("nop" ::: "memory"); }

struct symbols {
  struct descriptor *descriptor;
  void (*hook)(void);
};

#ifdef JITSAN_MIRROR
#define ACCESSOR jitsan_mirror_symbols
#else
#define ACCESSOR jitsan_own_symbols
#endif

struct symbols ACCESSOR(void) { return (struct symbols){&__jit_debug_descriptor, __jit_debug_register_code}; }
