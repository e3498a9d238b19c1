/* The registry's descriptor and hook. This file becomes a library of its own, which library.rs loads.
 *
 * Debuggers find both by name. The library is loaded with RTLD_LOCAL and binds to itself, so they interpose on
 * nobody's. Being alone in their file, they hide nobody's from gdb, which reads one pair per file.
 *
 * It is built twice. gdb 15 ignores a file-local descriptor, and every gdb ignores a library's global one if the
 * executable has one too. */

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

#ifndef GLOBAL_DESCRIPTOR
static
#endif
    struct descriptor __jit_debug_descriptor = {1, 0, 0, 0};

/* The nop keeps linkers from folding this into other empty functions. */
__attribute__((noinline)) static void __jit_debug_register_code(void) { __asm__ volatile("nop" ::: "memory"); }

/* Another JIT's pair, which a debugger may watch in place of ours. */
static struct symbols rival;

/* A process may have two copies of jitsan, each with its own lock. Only the first to ask gets this pair. */
struct symbols jitsan_own_symbols(struct symbols other, const void *asker) {
  static const void *owner;
  const void *first = __sync_val_compare_and_swap(&owner, 0, asker);
  if (first)
    return (struct symbols){first == asker ? &__jit_debug_descriptor : 0, __jit_debug_register_code};
  rival = other;
  return (struct symbols){&__jit_debug_descriptor, __jit_debug_register_code};
}

/* The gdb extension has breakpoints in these two, and reads the argument. See on_demand.rs. */
void jitsan_on_demand(const struct descriptor *descriptor) { __asm__ volatile("nop" ::"r"(descriptor) : "memory"); }
void jitsan_changed(const struct descriptor *descriptor) { __asm__ volatile("nop; nop" ::"r"(descriptor) : "memory"); }

/* For people to call after attaching a debugger that watches the other pair. */
void jitsan_show_debugger(void) {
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
