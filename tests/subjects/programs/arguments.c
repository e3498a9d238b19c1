/* A C program for `jitsan run` and lli to agree on. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void goodbye(void) { puts("atexit"); }

__attribute__((constructor)) static void before(void) { puts("constructor"); }

__attribute__((destructor)) static void after(void) { puts("destructor"); }

int main(int argc, char **argv, char **envp) {
  atexit(goodbye);
  for (int i = 1; i < argc; ++i)
    printf("[%s] %.1f\n", argv[i], sqrt(i));
  fprintf(stdout, "ends=%d\nenvironment=%d\n", argv[argc] == 0, envp != 0);
  if (argc > 1 && strcmp(argv[1], "exit") == 0)
    exit(9);
  return argc + 40;
}
