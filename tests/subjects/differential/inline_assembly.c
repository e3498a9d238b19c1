/* Assembly in a function and at the top level. */

#include <stdio.h>

__asm__(".text\n.globl seven\nseven: movl $7, %eax\nret");
int seven(void);

static unsigned swapped(unsigned word) {
  __asm__("bswap %0" : "+r"(word));
  return word;
}

int main(void) { printf("%d %x\n", seven(), swapped(0x11223344)); }
