/* The descriptor and hook of another JIT in this program, such as LLVM's, or nulls. Stable Rust has no weak imports. */

extern char __jit_debug_descriptor[] __attribute__((weak));
extern void __jit_debug_register_code(void) __attribute__((weak));

struct symbols {
  void *descriptor;
  void (*hook)(void);
};

struct symbols jitsan_foreign_symbols(void) {
  return (struct symbols){__jit_debug_descriptor, __jit_debug_register_code};
}
