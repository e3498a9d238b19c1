/* Hashes a string whose length comes from the C library. */

#include <string.h>

char text[] = "a JIT tells debuggers about its code";

int main(void) {
  unsigned hash = 2166136261U;
  const size_t length = strlen(text);
  for (size_t at = 0; at < length; ++at)
    hash = (hash ^ (unsigned char)text[at]) * 16777619U;
  return (int)(hash % 1000);
}
