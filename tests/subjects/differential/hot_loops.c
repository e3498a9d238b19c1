/* Loops whose state is hard to hand over in the middle of a call. PORTABLE leaves out those that cannot be. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

enum { TURNS = 50 };

typedef float Lanes __attribute__((vector_size(16)));

struct Pair {
  double low;
  uint64_t high;
};

struct Large {
  uint64_t words[9];
};

static uint64_t mix(uint64_t sum, uint64_t more) { return sum * 31 + more; }

static struct Pair of_every_type(signed char start) {
  long double wide = start;
  unsigned __int128 huge = 1;
  Lanes lanes = {1, 2, 3, 4};
  _Bool flag = 0;
  for (int turn = 0; turn < TURNS; ++turn) {
    wide = wide / 2 + turn;
    huge = huge * 5 + flag;
    lanes += lanes / 8;
    flag = !flag;
  }
  return (struct Pair){(double)wide + lanes[3], (uint64_t)(huge >> 64)};
}

static struct Large in_memory(struct Large given) {
  const uint64_t *const before = given.words;
  for (int turn = 0; turn < TURNS; ++turn)
    given.words[turn % 9] = mix(before[(turn + 1) % 9], before == given.words);
  return given;
}

static signed char narrow(void) {
  signed char value = 0;
  for (int turn = 0; turn < TURNS; ++turn)
    value = (signed char)(value - 2);
  return value;
}

static uint64_t irreducible(int left) {
  uint64_t sum = 1;
  if (left % 2)
    goto odd;
  while (left > 0) {
    sum = mix(sum, left--);
  odd:
    sum ^= left--;
  }
  return sum;
}

static uint64_t nested(int depth) {
  uint64_t sum = depth;
  for (int row = 0; row < 4; ++row) {
    const uint64_t of_row = mix(sum, row);
    for (int column = 0; column < TURNS; ++column) {
      if (column == 7 * row + 9)
        break;
      sum = mix(sum, of_row + (depth > 0 && column == 5 ? nested(depth - 1) : 0));
    }
  }
  return sum;
}

#ifdef PORTABLE
static uint64_t bound_to_its_frame(int count, ...) { return count; }
#else
static uint64_t bound_to_its_frame(int count, ...) {
  static jmp_buf again;
  volatile uint64_t sum = 0;
  va_list rest;
  va_start(rest, count);
  for (int turn = 1; turn <= count; ++turn) {
    int sized[turn];
    for (int index = 0; index < turn; ++index)
      sized[index] = index;
    sum = mix(sum, sized[turn - 1] + va_arg(rest, int));
  }
  va_end(rest);
  if (setjmp(again) == 0)
    longjmp(again, 1);
  return sum;
}
#endif

uint64_t checksum(void) {
  uint64_t sum = 0;
  for (int round = 0; round < 4; ++round) {
    const struct Pair pair = of_every_type((signed char)-round);
    const struct Large large = in_memory((struct Large){{1, 2, 3, sum}});
    const uint64_t parts[] = {(uint64_t)pair.low,
                              pair.high,
                              large.words[4],
                              (uint64_t)narrow(),
                              irreducible(TURNS + round),
                              nested(2),
                              bound_to_its_frame(3, 4, 5, round)};
    for (size_t part = 0; part < sizeof parts / sizeof *parts; ++part)
      sum = mix(sum, parts[part]);
  }
  return sum;
}

int main(void) { return printf("%lu\n", checksum()) < 0; }
