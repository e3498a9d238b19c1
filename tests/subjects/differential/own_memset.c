/* A program that brings its own versions of functions which the optimiser knows by their loops. */

#include <stddef.h>

int printf(const char *format, ...);

void *memset(void *start, int byte, size_t size) {
  for (size_t index = 0; index < size; ++index)
    ((unsigned char *)start)[index] = byte;
  return start;
}

size_t strlen(const char *text) {
  size_t length = 0;
  while (text[length] != 0)
    ++length;
  return length;
}

static char text[1000];

int main(int argc, char **argv) {
  memset(text, argv[0] ? 'a' : 'b', sizeof text - argc);
  return printf("%zu\n", strlen(text)) < 0;
}
