/* Ifuncs, both global and local, and those that `target_clones` makes. */

#include <stdio.h>

typedef int operation(int);

static volatile int has_started;

static int doubled(int number) { return 2 * number; }
static int negated(int number) { return -number; }
__attribute__((used)) static operation *pick_doubled(void) { return doubled; }
__attribute__((used)) static operation *pick_negated(void) { return has_started ? doubled : negated; }

int global(int) __attribute__((ifunc("pick_doubled")));
static int local(int) __attribute__((ifunc("pick_negated")));
static operation *volatile pointer = global;

#ifdef __x86_64__
__attribute__((target_clones("avx2", "sse4.2", "default")))
#endif
int sum(const int *numbers, int count) {
  int total = 0;
  for (int i = 0; i < count; ++i)
    total += numbers[i];
  return total;
}

int main(void) {
  has_started = 1;
  printf("%d %d %d %d\n", global(4), local(5), pointer(6), sum((const int[]){1, 2, 3}, 3));
}
