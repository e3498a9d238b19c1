/* Usage: threads LOCKING THREADS ROUNDS PAUSE_US [SAFE_ROUNDS]
 *
 * Threads register and unregister, with a pause before each round. LOCKING is one of
 *   mutex, spin, semaphore, turns   correct: a lock, or threads that wake each other in order
 *   two-locks                       faulty: odd and even threads take different locks
 *   unlocked-hook                   faulty: the hook is called after unlocking
 * A faulty program behaves well for its first SAFE_ROUNDS, and only ever adds entries, so that it cannot crash. */

#include "toy_jit.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

enum { MOST_THREADS = 512 };

static const char *locking;
static long threads, rounds, pause_us, safe_rounds;
static pthread_mutex_t mutexes[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static sem_t semaphores[MOST_THREADS];
static char spinlock;
static pthread_barrier_t together;

static int is(const char *name) { return strcmp(locking, name) == 0; }

static void correct_round(long me) {
  if (is("spin")) {
    while (__atomic_test_and_set(&spinlock, __ATOMIC_ACQUIRE))
      sched_yield();
    cycle();
    __atomic_clear(&spinlock, __ATOMIC_RELEASE);
  } else if (is("semaphore") || is("turns")) {
    sem_wait(&semaphores[is("turns") ? me : 0]);
    cycle();
    sem_post(&semaphores[is("turns") ? (me + 1) % threads : 0]);
  } else {
    pthread_mutex_lock(mutexes);
    cycle();
    pthread_mutex_unlock(mutexes);
  }
}

/* Faulty and safe rounds have the same stack, so only time tells them apart. */
static void adding_round(long me, int safe) {
  struct entry *entry = make("added");
  pthread_mutex_t *mutex = &mutexes[!safe && is("two-locks") ? me % 2 : 0];
  int early = !safe && is("unlocked-hook");
  pthread_mutex_lock(mutex);
  link_after(0, entry);
  LIST.relevant = entry;
  LIST.action = REGISTER;
  if (early)
    pthread_mutex_unlock(mutex);
  __jit_debug_register_code();
  if (!early)
    pthread_mutex_unlock(mutex);
}

static void *work(void *argument) {
  long me = (long)argument;
  for (long round = 0; round < safe_rounds + rounds; ++round) {
    if (round == safe_rounds)
      pthread_barrier_wait(&together);
    if (pause_us && round >= safe_rounds)
      usleep(round == safe_rounds ? pause_us * me / threads : pause_us);
    if (is("two-locks") || is("unlocked-hook"))
      adding_round(me, round < safe_rounds);
    else
      correct_round(me);
  }
  return 0;
}

int main(int argc, char **argv) {
  locking = argv[1];
  threads = atol(argv[2]);
  rounds = atol(argv[3]);
  pause_us = atol(argv[4]);
  safe_rounds = argc > 5 ? atol(argv[5]) : 0;
  pthread_t ids[MOST_THREADS];
  pthread_barrier_init(&together, 0, threads);
  for (long i = 0; i < threads; ++i)
    sem_init(&semaphores[i], 0, i == 0);
  for (long i = 0; i < threads; ++i)
    REQUIRE(pthread_create(&ids[i], 0, work, (void *)i) == 0);
  for (long i = 0; i < threads; ++i)
    pthread_join(ids[i], 0);
}
