/* The `__start_` and `__stop_` symbols of a section of data, of one of code, and of one that does not exist. */

#include <stdio.h>

__attribute__((section("table"), used)) static const int three = 3, four = 4;
void annotated(void) { __asm__(".pushsection table, \"a\"\n.long 10\n.popsection"); }
__attribute__((section("hot"), noinline)) int placed(void) { return 1; }

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker defines these. */
extern const int __start_table[], __stop_table[] __attribute__((weak));
extern const char __start_hot[], __stop_hot[], __start_absent[] __attribute__((weak));
/* NOLINTEND(bugprone-reserved-identifier) */

int main(void) {
  int sum = 0;
  for (const int *entry = __start_table; entry < __stop_table; ++entry)
    sum += *entry;
  const char *volatile code = (const char *)placed;
  printf("%d %d %d\n", sum, __start_hot <= code && code < __stop_hot, __start_absent == 0);
}
