/* A function has one address, wherever that is taken, and the C library can call it. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int comparison(const void *, const void *);

static int by_value(const void *one, const void *other) { return *(const int *)one - *(const int *)other; }
static comparison *const table[] = {by_value, (comparison *)strcmp};

__attribute__((noinline)) comparison *chosen(void) { return by_value; }

int main(void) {
  int numbers[] = {5, 3, 9, 1};
  qsort(numbers, 4, sizeof *numbers, chosen());
  printf("%d %d %d %d\n", numbers[0], numbers[3], chosen() == table[0], table[1] == (comparison *)strcmp);
}
