/* For a JIT to compile: three functions deep, it says so and sleeps, or with an argument it aborts. */

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) int innermost(int aborts) {
  volatile char room[200] = {1};
  if (puts("done") >= 0 && fflush(stdout) == 0 && aborts)
    abort();
  return pause() + room[0];
}

__attribute__((noinline)) int middle(int aborts) { return innermost(aborts) * 3; }

int main(int argc, char **argv) { return middle(argc > 1 && argv[1]) + 1; }
