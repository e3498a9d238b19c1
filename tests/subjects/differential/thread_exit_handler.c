/* A destructor for the end of a thread may name its module by any address in it, as Rust's standard library does. */

#include <pthread.h>
#include <stdio.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the C library declares it nowhere. */
int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);

static char anywhere;

static void say(void *text) { puts(text); }

static void *work(void *unused) {
  __cxa_thread_atexit_impl(say, "by a variable", &anywhere);
  __cxa_thread_atexit_impl(say, "by a function", (void *)say);
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, work, 0);
  pthread_join(thread, 0);
}
