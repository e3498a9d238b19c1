#include <stdio.h>

int main(void) {
  puts("hello from the JIT");
  return 0;
}
