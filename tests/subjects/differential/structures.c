/* Structures that are passed in registers and in memory, bit fields, and variadic calls. */

#include <stdarg.h>
#include <stdio.h>

struct mixed {
  float ratio;
  unsigned low : 3, high : 20;
  double weight;
};

struct large {
  long words[40];
};

__attribute__((noinline)) static struct mixed scaled(struct mixed value) {
  return (struct mixed){value.ratio * 2, value.low + 1, value.high + 1, value.weight / 4};
}

__attribute__((noinline)) static struct large shifted(struct large value) {
  value.words[39] += value.words[0];
  return value;
}

static double mean(int count, ...) {
  va_list rest;
  va_start(rest, count);
  double sum = 0;
  for (int i = 0; i < count; ++i)
    sum += va_arg(rest, double);
  va_end(rest);
  return sum / count;
}

int main(void) {
  const struct mixed value = scaled((struct mixed){1.5F, 7, 99, 10});
  printf("%g %u %u %g\n", value.ratio, value.low, value.high, value.weight);
  printf("%ld\n", shifted((struct large){{[0] = 2, [39] = 3}}).words[39]);
  printf("%g\n", mean(10, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0));
}
