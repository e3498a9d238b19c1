/* A first call is no cancellation point. */

#include <pthread.h>
#include <stdio.h>

static volatile int step;

__attribute__((noinline)) void work(void) { step = 1; }

static void *run(void *unused) {
  pthread_cancel(pthread_self());
  work();
  pthread_testcancel();
  step = 2;
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, run, 0);
  pthread_join(thread, 0);
  printf("%d\n", step);
}
