/* What the compiler's static library knows of the CPU. */

#include <stdio.h>

int main(void) {
  __builtin_cpu_init();
  printf("%d %d\n", !!__builtin_cpu_supports("sse2"), !!__builtin_cpu_supports("avx2"));
  printf("%d %d %d\n", !!__builtin_cpu_supports("gfni"), __builtin_cpu_is("amd"), __builtin_cpu_is("intel"));
}
