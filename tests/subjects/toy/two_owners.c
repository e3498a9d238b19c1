/* Two parts of one program that share a function for registering, each with a fault of its own. */

#include "toy_jit.h"

__attribute__((noinline)) static struct entry *publish(const char *name, const void *code) {
  return add(make_at(name, code));
}

__attribute__((noinline)) static void vendor(char *code) {
  ((struct image *)publish("changed", code)->image)->strings[8] = '!';
  publish("next", code + PAGE);
}

__attribute__((noinline)) static void mine(char *code) {
  ((struct image *)publish("under", code)->image)->strings[8] = '!';
}

int main(void) {
  char *code = map_pages(4 * PAGE);
  mine(code);
  vendor(code + 2 * PAGE);
}
