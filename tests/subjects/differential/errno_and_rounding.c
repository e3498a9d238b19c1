/* A first call leaves `errno` and the floating-point environment alone, and is not misled by the latter. */

#define _GNU_SOURCE
#include <errno.h>
#include <fenv.h>
#include <math.h>
#include <stdio.h>

static volatile double three = 3;

__attribute__((noinline)) static double divided(void) { return 1 / three; }
__attribute__((noinline)) static double folded(void) { return exp(0.5) + sin(2.0); }
__attribute__((noinline)) static int seen_errno(void) { return errno; }

int main(void) {
  errno = EDOM;
  printf("%d\n", seen_errno());
  feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW);
  fesetround(FE_UPWARD);
  printf("%a\n", divided());
  printf("%.10f %d %d\n", folded(), fegetround() == FE_UPWARD, fegetexcept());
}
