/* Threads that race to the first call of a function, and then count together. */

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { THREADS = 4 };

static atomic_long total;
static pthread_barrier_t start;

__attribute__((noinline)) static void add(long amount) { atomic_fetch_add(&total, amount); }

static void *count(void *unused) {
  pthread_barrier_wait(&start);
  for (long step = 0; step < 1000; ++step)
    add(step);
  return unused;
}

int main(void) {
  pthread_t threads[THREADS];
  pthread_barrier_init(&start, 0, THREADS);
  for (int i = 0; i < THREADS; ++i)
    pthread_create(&threads[i], 0, count, 0);
  for (int i = 0; i < THREADS; ++i)
    pthread_join(threads[i], 0);
  printf("%ld\n", atomic_load(&total));
}
