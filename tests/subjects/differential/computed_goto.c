/* A threaded interpreter, and a switch that becomes a table. */

#include <stdio.h>

static int interpret(const unsigned char *code) {
  static void *const steps[] = {&&increment, &&twice, &&stop};
  int value = 0;
  goto *steps[*code++];
increment:
  ++value;
  goto *steps[*code++];
twice:
  value *= 2;
  goto *steps[*code++];
stop:
  return value;
}

static int pick(int number) {
  switch (number) {
  case 0:
    return puts("zero");
  case 1:
    return putchar('1');
  case 2:
    return printf("%d\n", number);
  case 3:
    return fputs("three\n", stdout);
  default:
    return 0;
  }
}

int main(int argc, char **argv) {
  pick(argv[1] ? argc : 0);
  return interpret((const unsigned char[]){0, 1, 0, 1, 1, 2});
}
