// See one_definition_a.cpp.

#include "one_definition.hpp"

extern "C" int printf(const char *, ...);
extern "C" __attribute__((weak)) int hook() { return 1; }

int main() {
  bump();
  bump();
  try {
    fail();
  } catch (const Failure &Caught) {
    printf("counter=%d hook=%d once=%d caught=%d\n", counter(), hook(), Once, Caught.Code);
  }
}
