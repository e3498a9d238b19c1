/* The C library gives constructors the arguments of `main`. */

#include <stdio.h>
#include <stdlib.h>

extern char **environ;
static char **seen;

__attribute__((constructor)) static void early(int argc, char **argv, char **envp) {
  printf("%d %s %d\n", argc, argv[argc - 1], envp == environ);
  seen = argv;
}

int main(int argc, char **argv) { printf("%d %d\n", argc, argv == seen); }
