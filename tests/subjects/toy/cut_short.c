/* Usage: cut_short SCENARIO [ENDING]. The process ends, in the way named, beside threads that are not done. */

#include "toy_jit.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const char *ending = "exit";
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_ready, goes_on = 1;

static void quit(int number) { _exit(number != SIGALRM); }

static void end(void) {
  if (strcmp(ending, "abort") == 0)
    abort();
  if (strcmp(ending, "crash") == 0)
    *(volatile char *)mmap(0, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
  if (strcmp(ending, "handler") == 0)
    signal(SIGALRM, quit), raise(SIGALRM);
  if (strcmp(ending, "exec") == 0)
    dlclose(dlopen("libm.so.6", RTLD_NOW)), execlp("true", "true", (char *)0);
  if (strcmp(ending, "raw_exec") == 0)
    execl("/absent", "absent", (char *)0), syscall(SYS_execve, "/bin/true", (char *[]){"true", 0}, environ);
  if (strcmp(ending, "hang") == 0)
    puts("hanging"), fflush(stdout), pause();
  exit(0);
}

static void start(void *(*work)(void *)) {
  pthread_create(&(pthread_t){0}, 0, work, 0);
  while (!is_ready)
    usleep(100);
  is_ready = 0;
}

/* The correct programs. */

static void *link_batches(void *unused) {
  for (struct entry *batch[8]; goes_on; is_ready = 1) {
    pthread_mutex_lock(&lock);
    for (int i = 0; i < 8; ++i)
      link_after(0, batch[i] = make("batched"));
    for (int i = 0; i < 8; ++i)
      announce(REGISTER, batch[i]);
    pthread_mutex_unlock(&lock);
  }
  return unused;
}

static void during_batches(void) { start(link_batches); }

/* No watchpoint sees this thread, it has never called the hook, and it will do so through a pointer. */
static void *remove_the_second(void *unused) {
  struct entry *second = LIST.first->next;
  unlink_entry(second);
  for (is_ready = 1; goes_on;)
    pause();
  void (*volatile tell)(uint32_t, struct entry *) = announce;
  tell(UNREGISTER, second);
  return unused;
}

static void during_a_strangers_first_change(void) {
  for (int i = 0; i < 3; ++i)
    add(make("kept"));
  start(remove_the_second);
}

static void handler_exits_mid_change(void) {
  link_after(0, make("interrupted"));
  signal(SIGALRM, quit);
  raise(SIGALRM);
  announce(REGISTER, LIST.first);
}

static void *register_slowly(void *unused) {
  link_after(0, make("first"));
  for (is_ready = 1; goes_on;)
    usleep(100);
  announce(REGISTER, LIST.first);
  is_ready = 1;
  return unused;
}

static void fork_during_the_first_registration(void) {
  start(register_slowly);
  if (fork() == 0)
    _exit(0);
  wait(0);
  for (goes_on = 0; !is_ready;)
    usleep(100);
}

/* The faulty programs. */

static void *register_and_sleep(void *unused) {
  add(make("pooled"));
  for (is_ready = 1;;)
    pause();
  return unused;
}

static void *spin(void *unused) {
  for (is_ready = 1; goes_on;)
    continue;
  return unused;
}

static void leaves_beside_an_idle_user(void) {
  start(register_and_sleep);
  unlink_entry(LIST.first);
}

static void back_link_beside_a_busy_thread(void) {
  start(spin);
  add(make("old"));
  struct entry *entry = make("new");
  entry->next = LIST.first;
  announce(REGISTER, LIST.first = entry);
}

static void leaves_beside_a_busy_jit(void) {
  struct entry *victim = add(make("victim"));
  add(make("kept"));
  unlink_entry(victim);
  cycle();
  start(link_batches);
}

static void entry_freed(void) {
  add(make("kept"));
  struct entry *victim = add(make("victim"));
  add(make("kept"));
  destroy(victim);
}

int main(int argc, char **argv) {
  ending = argc > 2 ? argv[2] : ending;
  REQUIRE(choose(argv[1], (struct scenario[]){SCENARIO(during_batches),
                                              SCENARIO(during_a_strangers_first_change),
                                              SCENARIO(handler_exits_mid_change),
                                              SCENARIO(fork_during_the_first_registration),
                                              SCENARIO(leaves_beside_an_idle_user),
                                              SCENARIO(back_link_beside_a_busy_thread),
                                              SCENARIO(leaves_beside_a_busy_jit),
                                              SCENARIO(entry_freed),
                                              {0}}) == 0);
  end();
}
