/* The registry's descriptor and hook. This file becomes a library of its own, which placement.rs loads from memory.
 *
 * Debuggers find both by name, file-local symbols included. Being file-local, they interpose on nobody's. Being alone
 * in their file, they hide nobody's from gdb, which reads one pair per file. */

#include <stdint.h>

enum { REGISTER = 1 };

struct entry {
  struct entry *next;
};

struct descriptor {
  uint32_t version, action;
  struct entry *relevant, *first;
};

struct symbols {
  volatile struct descriptor *descriptor;
  void (*hook)(void);
};

static struct descriptor __jit_debug_descriptor = {1, 0, 0, 0};

/* The nop keeps linkers from folding this into other empty functions. */
__attribute__((noinline)) static void __jit_debug_register_code(void) { __asm__ volatile("nop" ::: "memory"); }

/* Another JIT's pair, which lldb watches in place of ours. */
static struct symbols rival;

struct symbols jitsan_own_symbols(struct symbols other) {
  rival = other;
  return (struct symbols){&__jit_debug_descriptor, __jit_debug_register_code};
}

/* For people to call from lldb after attaching: `expression (void)jitsan_show_lldb()`. */
void jitsan_show_lldb(void) {
  if (!rival.descriptor || !rival.hook)
    return;
  const struct descriptor before = *rival.descriptor;
  for (struct entry *entry = __jit_debug_descriptor.first; entry; entry = entry->next) {
    rival.descriptor->action = REGISTER;
    rival.descriptor->relevant = entry;
    rival.hook();
  }
  rival.descriptor->action = before.action;
  rival.descriptor->relevant = before.relevant;
}
