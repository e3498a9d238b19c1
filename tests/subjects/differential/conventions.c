/* Calling conventions that pass arguments in unusual registers, or that promise to keep them. */

#include <stdio.h>

#define TWELVE long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l
#define WEIGHED (a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k + 12 * l)
#define DEFINE(convention)                                                                                             \
  __attribute__((convention, noinline)) long by_##convention(TWELVE, double x) { return WEIGHED + (long)x; }

#ifdef __aarch64__
#define FOR_THIS_CPU(action) action(aarch64_vector_pcs)
#else
#define FOR_THIS_CPU(action) action(regcall) action(vectorcall)
#endif
#define FOR_EACH(action)                                                                                               \
  action(preserve_none) action(preserve_most) action(preserve_all) action(ms_abi) action(swiftcall) FOR_THIS_CPU(action)

FOR_EACH(DEFINE)

/* The second call of each finds the function compiled. */
#define SHOW(convention)                                                                                               \
  for (long n = 1; n < 3; ++n)                                                                                         \
    printf(#convention " %ld\n",                                                                                       \
           by_##convention(n, 20, 31, 42, 53, 64, 75, 86, 97, 108, 119, 130, 0.5 + 1000.0 * (double)n));

int main(void) { FOR_EACH(SHOW) }
