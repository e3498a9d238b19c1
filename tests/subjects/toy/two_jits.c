/* A library or a program with a JIT whose one function is called NAME. The program runs every JIT, and then `done`. */

#include "toy_jit.h"

#ifdef PROGRAM
void first(void) __attribute__((weak));
void second(void) __attribute__((weak));

__attribute__((__noinline__, visibility("default"))) void done(void) { __asm__ volatile(""); }
#endif

#ifdef NAME
#define QUOTE(name) #name
#define JIT_NAME(name) "jit_of_" QUOTE(name)

__attribute__((visibility("default"))) void NAME(void) { add(make_at(JIT_NAME(NAME), map_pages(PAGE))); }
#endif

#ifdef PROGRAM
int main(void) {
  void (*const jits[])(void) = {first, second};
  for (int i = 0; i < 2; ++i)
    if (jits[i])
      jits[i]();
#ifdef NAME
  NAME();
#endif
  done();
}
#endif
