/* A JIT whose hook does some work, which must still be done under a tracer. */

static volatile int calls;
#define TOY_HOOK_BODY ++calls
#include "toy_jit.h"

int main(void) {
  for (int i = 0; i < 50; ++i)
    cycle();
  REQUIRE(calls == 100);
}
