/* Usage: fork_locked [WORD...]
 *
 * One thread forks while another holds the JIT's lock. The child inherits the lock without its holder, and hangs at its
 * first registration until the parent kills it.
 *
 * Cures:    `reset` has the child reset the lock, and `atfork` holds it across the fork.
 * Variants: `early` forks before the holder's first registration, `rwlock` uses a lock that records no owner, `handler`
 *           has a signal's handler end the child, and `orphan` leaves the child behind.
 * No fault: with `other-lock` the child hangs on a lock that is not the JIT's, and with `idle` it waits for work.
 *           With `handover`, the forking thread has the lock, and its copy in the child keeps a worker waiting. */

#include "toy_jit.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static char **words;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, other = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static int uses_rwlock;
static sem_t inside, forked, work;

static int has(const char *word) {
  for (char **given = words; *given; ++given)
    if (strcmp(*given, word) == 0)
      return 1;
  return 0;
}

static void take(void) { uses_rwlock ? pthread_rwlock_wrlock(&rwlock) : pthread_mutex_lock(&mutex); }
static void give(void) { uses_rwlock ? pthread_rwlock_unlock(&rwlock) : pthread_mutex_unlock(&mutex); }
static void reset(void) { pthread_mutex_init(&mutex, 0); }
static void let_go_and_take(void) { sem_post(&forked), take(); }
static void wait_for_the_fork(void) { sem_post(&inside), sem_wait(&forked); }
static void leave(int signal) { _exit(signal); }

static void *compile(void *in_parent) {
  if (!in_parent && has("idle"))
    sem_wait(&work);
  struct entry *entry = make("compiled");
  const int early = has("early");
  take();
  if (in_parent && early)
    wait_for_the_fork();
  add(entry);
  if (in_parent && !early) {
    pthread_mutex_lock(&other);
    wait_for_the_fork();
  }
  give();
  return 0;
}

/* Whether the child has ended, or is asleep in a futex. */
static int has_settled(pid_t child) {
  char path[64];
  long call = -1;
  snprintf(path, sizeof path, "/proc/%d/syscall", child);
  FILE *file = fopen(path, "r");
  const int is_waiting = fscanf(file, "%ld", &call) == 1 && call == SYS_futex;
  siginfo_t ended = {0};
  fclose(file);
  return is_waiting || (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid);
}

int main(int argc, char **argv) {
  words = argv + (argc > 0);
  uses_rwlock = has("rwlock");
  if (has("reset") || has("other-lock"))
    pthread_atfork(0, 0, reset);
  if (has("atfork"))
    pthread_atfork(let_go_and_take, give, give);
  signal(SIGTERM, leave);
  pthread_t holder;
  pthread_create(&holder, 0, compile, &inside);
  sem_wait(&inside);
  if (has("handover")) {
    let_go_and_take();
    cycle();
  }

  const pid_t child = fork();
  if (child == 0) {
    if (has("handover")) {
      pthread_create(&holder, 0, compile, 0);
      usleep(50000);
      pthread_join(holder, 0);
    }
    if (has("other-lock")) {
      pthread_mutex_lock(&other);
      pthread_mutex_unlock(&other);
    }
    compile(0);
    _exit(0);
  }
  sem_post(&forked);
  pthread_join(holder, 0);
  while (!has_settled(child))
    usleep(1000);
  printf("%d\n", child);
  if (!has("orphan")) {
    kill(child, has("handler") ? SIGTERM : SIGKILL);
    waitpid(child, 0, 0);
  }
}
