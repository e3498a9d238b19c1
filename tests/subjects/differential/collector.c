/* Boehm's collector stops and scans the main thread while that makes first calls. */

#define GC_THREADS
#include <gc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static atomic_int collections, is_done;

static void *collect(void *unused) {
  for (; !is_done; ++collections, usleep(200))
    GC_gcollect();
  return unused;
}

#define STEP(name)                                                                                                     \
  __attribute__((noinline)) int name(const int *number) { return *number + __LINE__; }
STEP(first)
STEP(second)
STEP(third)
STEP(fourth)

int main(void) {
  GC_INIT();
  int *number = GC_MALLOC(sizeof *number);
  *number = 100;
  pthread_t collector;
  pthread_create(&collector, 0, collect, 0);
  while (!collections)
    usleep(100);
  printf("%d\n", first(number) + second(number) + third(number) + fourth(number));
  is_done = 1;
  pthread_join(collector, 0);
}
