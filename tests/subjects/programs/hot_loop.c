/* JIT code for a profiler to find. */

__attribute__((noinline)) void hot_loop(void) {
  for (volatile long i = 0; i < 300000000; ++i) {
  }
}

int main(void) { hot_loop(); }
