/* What the compiler's static library knows of the CPU. */

#include <stdio.h>

#ifdef __aarch64__
/* Each of these calls a function that chooses its instructions by the CPU. */
int main(void) {
  static _Atomic unsigned char small;
  static _Atomic long large;
  small |= 6;
  large += small ^= 3;
  printf("%ld\n", __c11_atomic_exchange(&large, 0, __ATOMIC_ACQUIRE));
}
#else
int main(void) {
  __builtin_cpu_init();
  printf("%d %d\n", !!__builtin_cpu_supports("sse2"), !!__builtin_cpu_supports("avx2"));
  printf("%d %d %d\n", !!__builtin_cpu_supports("gfni"), __builtin_cpu_is("amd"), __builtin_cpu_is("intel"));
}
#endif
