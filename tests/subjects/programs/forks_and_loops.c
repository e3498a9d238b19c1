/* JIT code for a profiler to find. With an argument, a forked child runs some first. */

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOP(name)                                                                                                     \
  __attribute__((noinline)) void name(void) {                                                                          \
    for (volatile long i = 0; i < 300000000; ++i) {                                                                    \
    }                                                                                                                  \
  }

LOOP(in_child)
LOOP(in_parent)

int main(int argc, char **argv) {
  if (argc > 1 && fork() == 0) {
    in_child();
    _exit(0);
  }
  wait(0);
  in_parent();
}
