/* Usage: inlined_hook [stays]. Nothing keeps the compiler from dropping the calls of this hook. Define LINKAGE as
 * `static` to have it drop the hook too. */

#include <unistd.h>

struct entry {
  struct entry *next, *prev;
  const char *image;
  unsigned long size;
} entry = {0, 0, "image", 5};

struct {
  unsigned version, action;
  struct entry *relevant, *first;
} __jit_debug_descriptor = {1, 0, 0, 0};

#ifndef LINKAGE
#define LINKAGE
#endif
LINKAGE void __jit_debug_register_code(void) {}

static void announce(unsigned action, struct entry *first) {
  __jit_debug_descriptor.first = first;
  __jit_debug_descriptor.relevant = &entry;
  __jit_debug_descriptor.action = action;
  __jit_debug_register_code();
  usleep(1000);
}

int main(int argc, char **argv) {
  (void)argv;
  announce(1, &entry);
  if (argc == 1)
    announce(2, 0);
}
