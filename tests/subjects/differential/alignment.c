/* Code and data that are aligned to more than a page. */

#include <stdint.h>
#include <stdio.h>

static _Alignas(1 << 16) char zeroes[10];
static _Alignas(1 << 13) const char constant[] = "constant";
static _Alignas(1 << 21) int variable = 7;
static _Alignas(1 << 14) _Thread_local int per_thread = 8;

__attribute__((aligned(1 << 15))) static int function(void) { return variable + per_thread; }

static int offset(const volatile void *volatile address, int bits) { return (int)((uintptr_t)address % (1 << bits)); }

int main(void) {
  printf("%d %d %d %d\n", offset(zeroes, 16), offset(constant, 13), offset(&variable, 21), offset(&per_thread, 14));
  printf("%s %d %d\n", constant, function(), offset((void *)function, 15));
}
