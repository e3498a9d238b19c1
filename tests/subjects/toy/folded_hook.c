/* A JIT whose hook shares its address with an unrelated empty function, as identical code folding leaves it. */

#include "toy_jit.h"

void do_nothing(void) __attribute__((alias("__jit_debug_register_code")));

int main(void) {
  void (*volatile unrelated)(void) = do_nothing;
  struct entry *entry = add(make("f"));
  unrelated();
  struct entry *second = make("g");
  link_after(0, second);
  unrelated();
  announce(REGISTER, second);
  withdraw(entry);
  unrelated();
}
