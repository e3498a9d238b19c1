/* JIT code for debuggers to stop in. */

static int innermost(int argument) {
  int local = argument * 7;
  return local - 42; /* STOP HERE */
}

int middle(int argument) { return innermost(argument + 1); }

int main(void) { return middle(5); }
