/* Usage: growth SCENARIO COUNT. Each prints the nanoseconds that some work takes beside COUNT of something else. */

#include "../tests/subjects/toy/toy_jit.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>

static int count;
static double start;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* scripts/bench makes these. */
static void *open_library(int number) {
  char path[64];
  snprintf(path, sizeof path, "./libraries/%d.so", number);
  void *library = dlopen(path, RTLD_NOW);
  REQUIRE(library);
  return library;
}

static void libraries(void) {
  for (int i = 0; i < count; ++i)
    open_library(i);
}

static void mappings(void) {
  for (int i = 0; i < count; ++i)
    REQUIRE(mprotect(map_pages(PAGE), PAGE, i % 2 ? PROT_READ : PROT_NONE) == 0);
  start = now();
  for (int i = 0; i < 50; ++i)
    dlclose(open_library(0));
}

static void *register_and_idle(void *registered) {
  if (registered) {
    add(make("second"));
    pthread_barrier_wait(registered);
  }
  return pause(), registered;
}

static void start_thread(pthread_barrier_t *registered) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 16);
  REQUIRE(pthread_create(&(pthread_t){0}, &attributes, register_and_idle, registered) == 0);
}

static void forks(void) {
  static pthread_barrier_t registered;
  for (int i = 0; i < count; ++i)
    add(make("kept"));
  pthread_barrier_init(&registered, 0, 2);
  start_thread(&registered);
  pthread_barrier_wait(&registered);
  start = now();
  for (int i = 0; i < 50; ++i)
    fork() == 0 ? _exit(0) : (void)wait(0);
}

static void threads(void) {
  for (int i = 0; i < count; ++i)
    start_thread(0);
  start = now();
  for (int i = 0; i < 2000; ++i)
    cycle();
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  count = atoi(argv[2]);
  cycle();
  start = now();
  const int status = choose(
      argv[1], (struct scenario[]){SCENARIO(libraries), SCENARIO(mappings), SCENARIO(forks), SCENARIO(threads), {0}});
  printf("%f\n", now() - start);
  return status;
}
