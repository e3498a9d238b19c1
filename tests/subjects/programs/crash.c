/* Crashes three calls deep, in the way that its argument names. */

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static void (*volatile nothing)(void);
static volatile int zero;

static int innermost(const char *way) {
  if (strcmp(way, "raise") == 0)
    raise(SIGSEGV);
  if (strcmp(way, "abort") == 0)
    abort();
  if (strcmp(way, "call") == 0)
    nothing();
  if (strcmp(way, "recurse") == 0)
    return innermost(way) + 1;
  return (int)strlen(way) / zero;
}

int middle(const char *way) { return innermost(way) + 1; }

int main(int count, char **words) { return middle(words[count - 1]) * 0; }
