/* Usage: branch_protection [fixed]. It frees an image that is still registered, unless it is fixed.

   All of it is in a library, which can be marked for BTI whether or not the system's start-up files are. The program is
   this file again, with HOST defined. */

#ifndef HOST

#define TOY_HOOK_BODY sched_yield()

int sched_yield(void);

#include "toy_jit.h"

void __libc_free(void *); /* NOLINT(bugprone-reserved-identifier): glibc's own name. */

static volatile int frees;

/* It calls another function, so it begins by signing its return address. */
void free(void *block) {
  __libc_free(block);
  ++frees;
}

__attribute__((noinline)) static void discard(struct entry *entry, int is_fixed) {
  if (is_fixed)
    withdraw(entry);
  void (*volatile release)(void *) = free;
  release(entry->image);
  cycle();
}

int main(int argc, char **argv) {
  (void)argv;
  discard(add(make("victim")), argc > 1);
  return frees == 0;
}

#endif
