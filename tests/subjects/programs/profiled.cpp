// JIT code with callers, lines and handlers, for a profiler to find. With an argument, a forked child runs its own
// first.

#include <sys/wait.h>
#include <unistd.h>

namespace {

struct Guard {
  volatile long turns = 0;
  ~Guard() { turns = 0; }
};

} // namespace

#define KEPT extern "C" __attribute__((noinline))

KEPT void spin(volatile long *turns) {
  for (*turns = 0; *turns < 300000000; *turns = *turns + 1) {
  }
  if (*turns < 0)
    throw 1;
}

KEPT void in_child() {
  Guard guard;
  spin(&guard.turns);
}

KEPT void in_parent() {
  Guard guard;
  spin(&guard.turns);
}

int main(int argc, char ** /*arguments*/) {
  if (argc > 1 && fork() == 0) {
    in_child();
    _exit(0);
  }
  wait(nullptr);
  in_parent();
}
