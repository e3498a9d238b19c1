/* The destructors of thread keys use thread-local variables, in every round. */

#include <pthread.h>
#include <stdio.h>

static _Thread_local long count;
static pthread_key_t key;

static void flush(void *own) {
  printf("%ld %ld\n", *(long *)own, count);
  if (++count % 10 < 4)
    pthread_setspecific(key, own);
}

static void *work(void *start) {
  count = (long)start;
  if (count == 10)
    pthread_key_create(&key, flush);
  pthread_setspecific(key, &count);
  return 0;
}

int main(void) {
  for (long start = 10; start <= 30; start += 10) {
    pthread_t thread;
    pthread_create(&thread, 0, work, (void *)start);
    pthread_join(thread, 0);
  }
}
