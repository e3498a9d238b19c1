/* Assembly in a function and at the top level. */

#include <stdio.h>

#ifdef __aarch64__
#define SET_SEVEN "mov w0, #7"
#define SWAP "rev %w0, %w0"
#else
#define SET_SEVEN "movl $7, %eax"
#define SWAP "bswap %0"
#endif

__asm__(".text\n.globl seven\nseven: " SET_SEVEN "\nret");
int seven(void);

static unsigned swapped(unsigned word) {
  __asm__(SWAP : "+r"(word));
  return word;
}

int main(void) { printf("%d %x\n", seven(), swapped(0x11223344)); }
