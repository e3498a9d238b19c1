/* A long-lived JIT that does what each line of its input says, and then answers with a line.
 *
 *   make NAME PLACE   describes a function on page PLACE of the code      add, withdraw NAME   a whole change
 *   link, unlink NAME, register, unregister NAME                          the two halves of a change
 *   tear NAME         makes only the first store of linking it            knot NAME            points it at itself
 *   drop-image, free-image, drop-code NAME                                takes its memory away
 *   dontdump NAME     moves its image to memory that cores leave out
 *   run NAME          calls its code, which answers and then sleeps       cycle _ COUNT        COUNT whole lives
 *   run-and-drop NAME the same, and the code is unmapped meanwhile
 *   table, untable    registers or deregisters an unwind table            abort, undumpable, idle-thread
 *   busy              starts threads that register, fork and take signals, and that end the server if they are harmed
 *   progress          answers once each of those threads has gone round again */

#include "toy_jit.h"

#include "toy_frames.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MOST_NAMES = 16, PLACES = 8, WORKERS = 6 };

static struct {
  char name[32];
  struct entry *entry;
  char *code;
} made[MOST_NAMES];
static char *code;
static _Alignas(8) char table[128];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t workers[WORKERS];
static long rounds[WORKERS], handled;

static void locked_cycle(void) {
  pthread_mutex_lock(&lock);
  cycle();
  pthread_mutex_unlock(&lock);
}

static void *short_lived(void *unused) { return locked_cycle(), unused; }

static void spawn_a_thread(void) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, 0, short_lived, 0) == 0 && pthread_join(thread, 0) == 0);
}

static void fork_a_child(void) {
  pthread_mutex_lock(&lock);
  pid_t child = fork();
  pthread_mutex_unlock(&lock);
  if (child == 0) {
    for (int i = 0; i < 20; ++i)
      cycle();
    execl("/bin/true", "true", (char *)0);
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void on_signal(int number) { __atomic_add_fetch(&handled, number > 0, __ATOMIC_SEQ_CST); }

/* Each signal must come exactly once. */
static void send_a_signal(void) {
  static long sent;
  REQUIRE(pthread_kill(workers[sent % 2], SIGRTMIN) == 0);
  for (++sent; __atomic_load_n(&handled, __ATOMIC_SEQ_CST) != sent;)
    usleep(100);
}

/* This call fails with EINTR after any stop that is not hidden. SIGCHLD would give it one alone too. */
static void wait_in_epoll(void) {
  int epoll = epoll_create1(EPOLL_CLOEXEC);
  REQUIRE(epoll_wait(epoll, &(struct epoll_event){0}, 1, 2) == 0 && close(epoll) == 0);
}

static void *work(void *argument) {
  static void (*const jobs[WORKERS])(void) = {locked_cycle, locked_cycle,  spawn_a_thread,
                                              fork_a_child, send_a_signal, wait_in_epoll};
  for (long me = (long)argument;; usleep(200)) {
    jobs[me]();
    __atomic_add_fetch(&rounds[me], 1, __ATOMIC_SEQ_CST);
  }
  return 0;
}

static void get_busy(void) {
  sigset_t child;
  REQUIRE(sigemptyset(&child) == 0 && sigaddset(&child, SIGCHLD) == 0 && pthread_sigmask(SIG_BLOCK, &child, 0) == 0);
  REQUIRE(sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, 0) == 0);
  for (long i = 0; i < WORKERS; ++i)
    REQUIRE(pthread_create(&workers[i], 0, work, (void *)i) == 0);
}

static void await_progress(void) {
  for (int i = 0; i < WORKERS; ++i)
    for (long then = __atomic_load_n(&rounds[i], __ATOMIC_SEQ_CST);
         __atomic_load_n(&rounds[i], __ATOMIC_SEQ_CST) < then + 2;)
      usleep(200);
}

static void answer(void) { REQUIRE(puts("done") >= 0 && fflush(stdout) == 0); }

static void answer_and_sleep(void) {
  for (answer();;)
    pause();
}

static char *running;

static void drop_the_caller(void) {
  munmap(running, PAGE);
  answer_and_sleep();
}

/* Each page of code has a function that keeps a frame pointer, and calls its argument. */
static void write_code(void) {
  code = map_pages((size_t)PLACES * PAGE);
  for (size_t place = 0; place < PLACES; ++place)
    PUT_CODE(code + place * PAGE, FRAMED_CALLER);
  REQUIRE(mprotect(code, (size_t)PLACES * PAGE, PROT_READ | PROT_EXEC) == 0);
  REQUIRE(mmap((void *)MADE_UP_CODE, 1L << 30, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) !=
          MAP_FAILED);
}

static int slot_of(const char *name) {
  int slot = 0;
  while (made[slot].name[0] && strcmp(made[slot].name, name) != 0)
    REQUIRE(++slot < MOST_NAMES);
  snprintf(made[slot].name, sizeof made[slot].name, "%s", name);
  return slot;
}

static void *idle(void *unused) { return pause(), unused; }

static void dontdump(struct entry *entry) {
  entry->image = memcpy(map_pages(PAGE), entry->image, entry->size);
  REQUIRE(madvise(entry->image, PAGE, MADV_DONTDUMP) == 0);
}

static void obey(const char *verb, const char *name, long number) {
#define ON(text) if (strcmp(verb, text) == 0)
  int slot = slot_of(name);
  struct entry *entry = made[slot].entry;
  ON("make") made[slot].entry = make_at(name, made[slot].code = code + number * PAGE);
  ON("add") add(entry);
  ON("withdraw") withdraw(entry);
  ON("link") link_after(0, entry);
  ON("unlink") unlink_entry(entry);
  ON("register") announce(REGISTER, entry);
  ON("unregister") announce(UNREGISTER, entry);
  ON("tear")(entry->next = LIST.first)->prev = entry;
  ON("knot") entry->next = entry;
  ON("drop-image") munmap(entry->image = map_pages(PAGE), PAGE);
  ON("free-image") free(entry->image);
  ON("dontdump") dontdump(entry);
  ON("drop-code") munmap(made[slot].code, PAGE);
  ON("run")((void (*)(void (*)(void)))made[slot].code)(answer_and_sleep);
  ON("run-and-drop")((void (*)(void (*)(void)))(running = made[slot].code))(drop_the_caller);
  ON("cycle") while (number-- > 0) cycle();
  ON("table") emit(map_code(), table, 1), __register_frame(table);
  ON("untable") __deregister_frame(table);
  ON("abort") abort();
  ON("undumpable") prctl(PR_SET_DUMPABLE, 0);
  ON("idle-thread") pthread_create(&(pthread_t){0}, 0, idle, 0);
  ON("busy") get_busy();
  ON("progress") await_progress();
}

int main(void) {
  write_code();
  for (char line[128]; fgets(line, sizeof line, stdin); answer()) {
    const char *verb = strtok(line, " \n"), *name = strtok(0, " \n"), *number = strtok(0, " \n");
    obey(verb, name ? name : "_", number ? atol(number) : 0);
  }
}
