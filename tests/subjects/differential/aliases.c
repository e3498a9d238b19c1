/* Aliases, weak definitions and a weak declaration that nothing defines. */

#include <stdio.h>

static int counter = 5;
extern int other_name __attribute__((alias("counter")));

int next(void) { return ++counter; }
int following(void) __attribute__((weak, alias("next")));
int absent(void) __attribute__((weak));

int main(void) {
  const int first = following();
  printf("%d %d %d\n", first, other_name, absent ? absent() : -1);
}
