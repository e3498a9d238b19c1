/* Usage: counted_steps MEGABYTES. Prints how many instructions it takes to resize a block of that size in place, while
 * an entry is registered. It counts them with the trap flag, so the machine's load plays no part. */

#include "harm.h"

static volatile long steps;

static void on_step(int number) { steps += number == SIGTRAP; }

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  const size_t size = (size_t)atol(argv[1]) << 20;
  add(make("kept"));
  char *volatile block = realloc(malloc(size), size + 1);
  signal(SIGTRAP, on_step);
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | 0x100);
  char *volatile resized = realloc(block, size + 2);
  __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~0x100ULL);
  REQUIRE(resized && printf("%ld\n", steps) > 0);
}
