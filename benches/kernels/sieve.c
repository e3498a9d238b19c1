/* Counts primes. */

enum { LIMIT = 500 };

static char is_composite[LIMIT];

int main(void) {
  int count = 0;
  for (int number = 2; number < LIMIT; ++number) {
    if (is_composite[number])
      continue;
    ++count;
    for (int multiple = 2 * number; multiple < LIMIT; multiple += number)
      is_composite[multiple] = 1;
  }
  return count;
}
