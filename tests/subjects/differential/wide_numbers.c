/* Arithmetic for which code generation calls the compiler's library. */

#include <complex.h>
#include <stdio.h>

static volatile unsigned long seed = 0x123456789abcdef;

__attribute__((noinline)) static long double halved(long double number) { return number / 2; }

#ifdef __aarch64__
typedef long double quadruple;
#else
typedef __float128 quadruple;
#endif

int main(void) {
  const unsigned __int128 product = (unsigned __int128)seed * seed;
  printf("%lx %lx\n", (unsigned long)(product / (seed + 2)), (unsigned long)(product % (seed + 2)));
  const double complex turned = ((double)(seed % 7) + 2.0 * I) / (1.0 - (double)(seed % 5) * I);
  printf("%.6f %.6f %Lg\n", creal(turned), cimag(turned), halved((long double)product));
  printf("%g\n", (double)((quadruple)seed / 3));
}
