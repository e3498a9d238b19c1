/* Usage: plan LOCK ENDING STEP... Acts out a plan from tests/plans, which says what the words mean.
 *
 * A step is a name and five numbers. `thread`, `fork` and `plugin` take the number of steps after them that they run.
 * With PLUGIN defined, this is the library that `plugin` loads from the path in PLAN_PLUGIN. */

#include "toy_jit.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>

enum { LIVE_LIMIT = 4096, THREAD_LIMIT = 64 };
enum lock { MUTEX, SPIN, SEMAPHORE };
enum ending { JOIN, EXIT, QUICK_EXIT, ABORT, SEGFAULT, KILL, TERMINATE, HANDLER_EXITS, EXEC, HANDLER_EXECS };
enum style { LINKS_FIRST, ANNOUNCED_BACKWARDS, IMAGE_FREED_EARLY, HOOK_FIRST };
enum mishap { NOTHING, SLEEP, SIGNAL, FORK, CUT_ASLEEP, CUT_SPINNING, END_HERE };
enum fork_mode { UNLOCKED, LOCKED, TRIES_THE_LOCK };

struct step {
  char name[16];
  int numbers[5];
};

static enum lock lock_kind;
static enum ending ending;
static volatile int waiting = 1;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char spin;
static sem_t semaphore;

/* The lock guards these: the entries that a step may remove, and what happens how far into the current change. */
static struct entry *live[LIVE_LIMIT];
static int live_count, gaps_left;
static enum mishap mishap;

static int try_lock(void) {
  if (lock_kind == SPIN)
    return !__atomic_test_and_set(&spin, __ATOMIC_ACQUIRE);
  return (lock_kind == MUTEX ? pthread_mutex_trylock(&mutex) : sem_trywait(&semaphore)) == 0;
}

static void lock(void) {
  if (lock_kind == MUTEX)
    pthread_mutex_lock(&mutex);
  else
    while (lock_kind == SPIN ? !try_lock() : sem_wait(&semaphore) != 0)
      sched_yield();
}

static void unlock(void) {
  if (lock_kind == SPIN)
    __atomic_clear(&spin, __ATOMIC_RELEASE);
  else if (lock_kind == MUTEX)
    pthread_mutex_unlock(&mutex);
  else
    sem_post(&semaphore);
}

static void exec_true(void) { execl("/bin/true", "true", (char *)0); }

static void on_signal(int number) {
  if (number == SIGUSR2 && ending == HANDLER_EXECS)
    exec_true(); /* NOLINT(bugprone-signal-handler): POSIX allows execl here. */
  if (number == SIGUSR2)
    _exit(0);
}

static void *end(void *null) {
  static const int signals[] = {[KILL] = SIGKILL, [TERMINATE] = SIGTERM};
  if (ending == EXIT)
    exit(0);
  if (ending == ABORT)
    abort();
  if (ending == SEGFAULT)
    *(volatile char *)null = 0;
  if (ending == KILL || ending == TERMINATE)
    kill(getpid(), signals[ending]), pause();
  if (ending == HANDLER_EXITS || ending == HANDLER_EXECS)
    raise(SIGUSR2);
  if (ending == EXEC)
    exec_true();
  _exit(0);
}

static void wait_for(pid_t child) {
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFSIGNALED(status) ? WTERMSIG(status) != SIGTRAP : WEXITSTATUS(status) == 0);
}

/* A place inside a change. */
static void gap(void) {
  __asm__ volatile("" ::: "memory");
  if (gaps_left-- != 0)
    return;
  /* A thread that exits or execs of its own accord, halfway through, would be at fault. */
  const int is_willing = ending == JOIN || ending == EXIT || ending == QUICK_EXIT || ending == EXEC;
  if (mishap >= CUT_ASLEEP)
    REQUIRE(write(STDOUT_FILENO, "cut\n", 4) == 4);
  if (mishap == SLEEP) {
    usleep(2000);
  } else if (mishap == SIGNAL) {
    raise(SIGUSR1);
  } else if (mishap == FORK) {
    const pid_t child = fork();
    child == 0 ? _exit(0) : wait_for(child);
  } else if (mishap == END_HERE && !is_willing) {
    end(0);
  } else if (mishap != NOTHING) {
    pthread_create(&(pthread_t){0}, 0, end, 0);
    while (waiting)
      mishap == CUT_SPINNING ? 0 : pause();
  }
}

static void link_slowly(struct entry *prev, struct entry *entry) {
  struct entry **slot = prev ? &prev->next : &LIST.first;
  entry->prev = prev;
  entry->next = *slot;
  if (entry->next)
    entry->next->prev = entry;
  gap();
  *slot = entry;
  gap();
}

static void unlink_slowly(struct entry *entry) {
  *(entry->prev ? &entry->prev->next : &LIST.first) = entry->next;
  gap();
  if (entry->next)
    entry->next->prev = entry->prev;
  gap();
}

static void tell(uint32_t action, struct entry *entry) {
  announce(action, entry);
  gap();
}

static void change(enum style style, int adds, int removes, int pick) {
  struct entry *batch[adds + removes + 1];
  removes = removes < live_count ? removes : live_count;
  adds = live_count + adds <= LIVE_LIMIT ? adds : 0;
  for (int i = 0; i < removes; ++i) {
    batch[i] = live[pick % live_count];
    live[pick % live_count] = live[live_count - 1];
    --live_count;
    if (style == HOOK_FIRST)
      tell(UNREGISTER, batch[i]);
    unlink_slowly(batch[i]);
    if (style == IMAGE_FREED_EARLY)
      free(batch[i]->image);
  }
  for (int i = removes; i < removes + adds; ++i) {
    batch[i] = make("planned");
    if (style == HOOK_FIRST)
      tell(REGISTER, batch[i]);
    link_slowly(pick % 2 && live_count ? live[pick % live_count] : 0, batch[i]);
    live[live_count++] = batch[i];
  }
  for (int i = 0; style != HOOK_FIRST && i < removes + adds; ++i) {
    const int index = style == ANNOUNCED_BACKWARDS ? removes + adds - 1 - i : i;
    tell(index < removes ? UNREGISTER : REGISTER, batch[index]);
  }
  for (int i = 0; i < removes; ++i)
    style == IMAGE_FREED_EARLY ? free(batch[i]) : destroy(batch[i]);
}

/* The victim lies between two entries that no other step touches, so that none mends it. */
static void plant(const char *fault, int goes_on) {
  add(make("after"));
  struct entry *victim = add(make("victim")), *before = add(make("before")), *other = make("other");
  if (strcmp(fault, "joins") == 0)
    link_after(victim, other);
  else if (strcmp(fault, "joins_at_head") == 0)
    link_after(0, other);
  else if (strcmp(fault, "leaves") == 0)
    unlink_entry(victim);
  else if (strcmp(fault, "never_linked") == 0)
    announce(REGISTER, other);
  else if (strcmp(fault, "never_unlinked") == 0)
    announce(UNREGISTER, victim);
  else if (strcmp(fault, "back_link") == 0)
    victim->prev = other;
  else if (strcmp(fault, "twice") == 0)
    announce(REGISTER, victim);
  else if (strcmp(fault, "unknown") == 0)
    announce(UNREGISTER, other);
  else if (strcmp(fault, "freed") == 0)
    free(victim->image), cycle();
  else if (strcmp(fault, "overwritten") == 0)
    memset(victim->image, 0, victim->size), cycle();
  else if (strcmp(fault, "overlap") == 0)
    add(make_at("over", (void *)((struct image *)before->image)->sections[1].sh_addr));
  else if (strcmp(fault, "empty") == 0)
    other->size = 0, add(other);
  else
    REQUIRE(!"there is such a fault");
  if (goes_on)
    cycle();
  REQUIRE(write(STDOUT_FILENO, "planted\n", 8) == 8);
}

static void run(const struct step *steps, int count);

static pthread_t threads[THREAD_LIMIT];
static int thread_count;

/* When its steps are done, a thread ends, sleeps, spins, or goes on registering. */
static void *run_thread(void *argument) {
  const struct step *step = argument;
  run(step + 1, step->numbers[0]);
  while (ending != JOIN && step->numbers[1] && waiting) {
    if (step->numbers[1] == 1)
      pause();
    if (step->numbers[1] == 3)
      run(&(struct step){"change", {LINKS_FIRST, 2, 2, 0, 0}}, 1), sched_yield();
  }
  return 0;
}

static void run_child(const struct step *step) {
  const enum fork_mode mode = step->numbers[1];
  if (mode == LOCKED)
    lock();
  const pid_t child = fork();
  if (mode == LOCKED)
    unlock();
  if (child != 0)
    return wait_for(child);
  if (mode != UNLOCKED && try_lock())
    unlock(), run(step + 1, step->numbers[0]);
  /* Another thread may have been inside `exit`, with its lock held. */
  ending = ending == EXIT ? QUICK_EXIT : ending;
  end(0);
}

static void run_plugin(const struct step *step) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&one_at_a_time);
  void *library = dlopen(getenv("PLAN_PLUGIN"), RTLD_NOW);
  REQUIRE(library);
  ((void (*)(enum ending, const struct step *))dlsym(library, "run_in_plugin"))(ending, step);
  dlclose(library);
  pthread_mutex_unlock(&one_at_a_time);
}

static void run(const struct step *steps, int count) {
  for (const struct step *step = steps; step < steps + count; ++step) {
    const int *numbers = step->numbers;
    if (strcmp(step->name, "thread") == 0) {
      REQUIRE(thread_count < THREAD_LIMIT);
      pthread_create(&threads[thread_count++], 0, run_thread, (void *)step);
      step += numbers[0];
    } else if (strcmp(step->name, "fork") == 0) {
      run_child(step);
      step += numbers[0];
    } else if (strcmp(step->name, "plugin") == 0) {
      run_plugin(step);
      step += numbers[0];
    } else if (strcmp(step->name, "sleep") == 0) {
      usleep(numbers[0]);
    } else {
      lock();
      gaps_left = numbers[3];
      mishap = numbers[4];
      strcmp(step->name, "change") == 0 ? change(numbers[0], numbers[1], numbers[2], numbers[3])
                                        : plant(step->name, numbers[0]);
      unlock();
    }
  }
}

#ifdef PLUGIN
void run_in_plugin(enum ending hosts, const struct step *step) {
  ending = hosts;
  run(step + 1, step->numbers[0]);
}
#endif

int main(int argc, char **argv) {
  lock_kind = atoi(argv[1]);
  ending = atoi(argv[2]);
  sem_init(&semaphore, 0, 1);
  signal(SIGUSR1, on_signal);
  signal(SIGUSR2, on_signal);
  struct step *steps = calloc(argc, sizeof *steps);
  for (int i = 3; i < argc; ++i) {
    int *n = steps[i - 3].numbers;
    const int fields = sscanf(argv[i], "%15[a-z_],%d,%d,%d,%d,%d", steps[i - 3].name, n, n + 1, n + 2, n + 3, n + 4);
    REQUIRE(fields >= 2);
  }
  run(steps, argc - 3);
  for (int i = 0; ending == JOIN && i < thread_count; ++i)
    pthread_join(threads[i], 0);
  end(0);
}
