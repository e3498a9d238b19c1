/* Usage: processes SCENARIO. Each does something that a tracer might disturb, and checks that it worked. */

#include "toy_jit.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static char **arguments;
static volatile sig_atomic_t caught[NSIG], values;
static sigjmp_buf recovery;

static void on_signal(int number, siginfo_t *info, void *context) {
  (void)context;
  ++caught[number];
  values += info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
  if (number == SIGSEGV)
    siglongjmp(recovery, 1);
}

static void handle(int number) {
  sigaction(number, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, 0);
}

static void say(const char *line) {
  puts(line);
  fflush(stdout);
}

static void require_success(pid_t child) {
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void once(void) { cycle(); }

static void signals(void) {
  for (int number = 1; number < NSIG; ++number) {
    if (number == SIGKILL || number == SIGSTOP || number == SIGSEGV || (number > 31 && number < SIGRTMIN))
      continue;
    handle(number);
    cycle();
    values = 0;
    sigqueue(getpid(), number, (union sigval){number});
    REQUIRE(caught[number] == 1 && values == number);
  }
  __asm__ volatile("int3");
  REQUIRE(caught[SIGTRAP] == 2);
  handle(SIGSEGV);
  if (!sigsetjmp(recovery, 1))
    *(volatile char *)mmap(0, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
  REQUIRE(caught[SIGSEGV] == 1);
}

static void all_blocked(void) {
  sigset_t all;
  sigfillset(&all);
  handle(SIGUSR1);
  sigprocmask(SIG_BLOCK, &all, 0);
  raise(SIGUSR1);
  cycle();
  REQUIRE(caught[SIGUSR1] == 0);
  sigprocmask(SIG_UNBLOCK, &all, 0);
  REQUIRE(caught[SIGUSR1] == 1);
}

static void signal_storm(void) {
  handle(SIGALRM);
  ualarm(500, 500);
  for (int i = 0; i < 2000; ++i)
    cycle();
  ualarm(0, 0);
}

static void ignored_signal_wakes_nobody(void) {
  cycle();
  if (fork() == 0)
    usleep(50000), _exit(0);
  REQUIRE(epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, 300) == 0);

  int pair[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
  setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 300000}, sizeof(struct timeval));
  cycle();
  if (fork() == 0)
    usleep(50000), _exit(0);
  REQUIRE(read(pair[0], &(char){0}, 1) < 0 && errno == EAGAIN);
}

static void stopped_child(void) {
  pid_t child = fork();
  if (child == 0)
    raise(SIGSTOP), cycle(), _exit(0);
  int status;
  REQUIRE(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
  kill(child, SIGCONT);
  require_success(child);
}

static void spawning(void) {
  char *again[] = {arguments[0], "once", 0};
  struct entry *inherited = add(make("inherited"));
  pid_t child = fork();
  if (child == 0)
    withdraw(inherited), cycle(), _exit(0);
  require_success(child);
  child = vfork(); /* NOLINT(bugprone-unsafe-functions): it is what is being tested. */
  if (child == 0)
    execv(again[0], again), _exit(1);
  require_success(child);
  REQUIRE(posix_spawn(&child, again[0], 0, 0, again, environ) == 0);
  require_success(child);
  withdraw(inherited);
}

static void undumpable_child(void) {
  cycle();
  prctl(PR_SET_DUMPABLE, 0);
  pid_t child = fork();
  if (child == 0)
    cycle(), _exit(!dlopen("libm.so.6", RTLD_NOW));
  require_success(child);
}

/* As programs do to get their code onto huge pages. */
static void code_moved_to_anonymous_memory(void) {
  extern char _init[], etext[];
  char *start = _init - (uintptr_t)_init % PAGE;
  size_t size = (etext - start + PAGE - 1) / PAGE * PAGE;
  char *copy = memcpy(map_pages(size), start, size);
  mprotect(copy, size, PROT_READ | PROT_EXEC);
  REQUIRE(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
  REQUIRE(dlopen("libm.so.6", RTLD_NOW));
  cycle();
}

static void *exec_again(void *unused) {
  cycle();
  execl(arguments[0], arguments[0], "once", (char *)0);
  return unused;
}

static void exec_from_a_thread(void) {
  pthread_t thread;
  pthread_create(&thread, 0, exec_again, 0);
  pause();
}

static void *cycle_for(void *rounds) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  for (long i = 0; i < (long)rounds; ++i) {
    pthread_mutex_lock(&lock);
    cycle();
    pthread_mutex_unlock(&lock);
  }
  return 0;
}

static void leader_exits_first(void) {
  pthread_t thread;
  pthread_create(&thread, 0, cycle_for, (void *)100);
  pthread_exit(0);
}

static void *spawn_threads(void *unused) {
  for (pthread_t thread; pthread_create(&thread, 0, cycle_for, (void *)1) == 0;)
    pthread_join(thread, 0);
  return unused;
}

static void exit_amid_threads(void) {
  pthread_t thread;
  pthread_create(&thread, 0, cycle_for, (void *)1000000000);
  pthread_create(&thread, 0, spawn_threads, 0);
  cycle_for((void *)20);
}

/* The child is busy at the hook when its parent ends, goes on for a while, and then says so. */
static void outliving_child(void) {
  pid_t parent = getpid();
  if (fork() == 0) {
    pthread_t thread;
    pthread_create(&thread, 0, cycle_for, (void *)5000);
    while (getppid() == parent)
      cycle_for((void *)1);
    cycle_for((void *)5000);
    pthread_join(thread, 0);
    say("the child finished");
    _exit(0);
  }
  cycle();
  usleep(20000);
}

/* Answers each line of input, and each SIGINT, SIGTERM and SIGRTMIN, with how many of those it has had.
 * A line that begins with z makes it suspend itself first. */
static void echo(void) {
  handle(SIGINT), handle(SIGTERM), handle(SIGRTMIN);
  cycle();
  printf("ready %d tty=%d\n", getpid(), isatty(0) && tcgetpgrp(0) == getpgrp());
  fflush(stdout);
  for (char line[64];;) {
    ssize_t length = read(0, line, sizeof line);
    if (length == 0 || (length < 0 && errno != EINTR))
      return;
    if (length > 0 && line[0] == 'z')
      raise(SIGTSTP);
    printf("%s signals=%d\n", length < 0 ? "signal" : "line", caught[SIGINT] + caught[SIGTERM] + caught[SIGRTMIN]);
    fflush(stdout);
  }
}

int main(int argc, char **argv) {
  (void)argc;
  arguments = argv;
  return choose(argv[1], (struct scenario[]){SCENARIO(once),
                                             SCENARIO(signals),
                                             SCENARIO(all_blocked),
                                             SCENARIO(signal_storm),
                                             SCENARIO(ignored_signal_wakes_nobody),
                                             SCENARIO(stopped_child),
                                             SCENARIO(spawning),
                                             SCENARIO(undumpable_child),
                                             SCENARIO(code_moved_to_anonymous_memory),
                                             SCENARIO(exec_from_a_thread),
                                             SCENARIO(leader_exits_first),
                                             SCENARIO(exit_amid_threads),
                                             SCENARIO(outliving_child),
                                             SCENARIO(echo),
                                             {0}});
}
