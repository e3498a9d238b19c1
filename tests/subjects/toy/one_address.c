/* A library with a JIT that puts every function at one address, for test suites in any language. */

#include "toy_jit.h"

void run_function(const char *name, int unregisters) {
  struct entry *entry = add(make_at(name, (void *)0x10000000));
  if (unregisters) {
    withdraw(entry);
    destroy(entry);
  }
}
