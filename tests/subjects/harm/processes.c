/* Usage: processes SCENARIO. Each does something that a tracer might disturb, and checks that it worked. */

#include "../toy/toy_jit.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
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
  take_a_trap();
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

/* SIGCHLD, which is ignored, keeps coming for as long as the calls here wait. */
static void ignored_signal_wakes_nobody(void) {
  const struct timeval limit = {0, 100000};
  const struct timespec same_limit = {0, 100000000};
  const pid_t parent = getpid();
  cycle();
  const pid_t child = fork();
  for (; child == 0; usleep(5000))
    getppid() == parent ? (void)kill(parent, SIGCHLD) : _exit(0);

  REQUIRE(epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, 100) == 0);
  sigset_t set;
  sigemptyset(&set);
  REQUIRE(sigtimedwait(&set, 0, &same_limit) < 0 && errno == EAGAIN);

  int pair[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
  setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  struct mmsghdr message = {.msg_hdr = {.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1}};
  REQUIRE(read(pair[0], &(char){0}, 1) < 0 && errno == EAGAIN);
  REQUIRE(recvmmsg(pair[0], &message, 1, 0, 0) < 0 && errno == EAGAIN);

  /* The listener's queue has room for one. */
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  socklen_t length = sizeof name;
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0), second = socket(AF_UNIX, SOCK_STREAM, 0);
  REQUIRE(bind(listener, &name, sizeof name.sun_family) == 0 && listen(listener, 0) == 0);
  REQUIRE(getsockname(listener, &name, &length) == 0 && connect(socket(AF_UNIX, SOCK_STREAM, 0), &name, length) == 0);
  setsockopt(second, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  REQUIRE(connect(second, &name, length) < 0 && errno == EAGAIN);

  sigprocmask(SIG_BLOCK, 0, &set);
  REQUIRE(!sigismember(&set, SIGCHLD));
}

static void ignored_signal_wakes_no_ring(void) {
  const long ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
  REQUIRE(ring >= 0);
  cycle();
  for (int i = 1; i <= 3; ++i)
    if (fork() == 0)
      usleep(20000 * i), _exit(0);
  struct io_uring_getevents_arg wait = {.ts = (uintptr_t)&(struct timespec){0, 100000000}};
  const int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
  REQUIRE(syscall(SYS_io_uring_enter, ring, 0, 1, flags, &wait, sizeof wait) < 0 && errno == ETIME);
}

static void handled_signal_still_wakes(void) {
  cycle();
  handle(SIGALRM);
  ualarm(50000, 50000);
  if (fork() == 0)
    usleep(10000), _exit(0);
  REQUIRE(epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, -1) < 0 && errno == EINTR && caught[SIGALRM]);
}

static void stopped_twice_in_one_call(void) {
  cycle();
  const pid_t child = fork();
  setpgid(child, 0);
  if (child == 0)
    for (;;)
      epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, -1);
  for (int i = 0, status = 0; i < 2; ++i) {
    usleep(50000);
    kill(child, SIGTSTP);
    REQUIRE(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    kill(child, SIGCONT);
  }
  kill(child, SIGKILL);
}

/* They are all alive at once, and the last announces its entry twice. */
static void many_workers(void) {
  int ends[2], status = 0;
  REQUIRE(pipe(ends) == 0);
  for (int left = atoi(arguments[2]); left-- > 0;) {
    if (fork() != 0)
      continue;
    close(ends[1]);
    struct entry *entry = add(make("worker"));
    if (left == 0)
      announce(REGISTER, entry);
    _exit(read(ends[0], &(char){0}, 1) != 0);
  }
  close(ends[1]);
  while (wait(&status) > 0)
    REQUIRE(status == 0);
  say("all finished");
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

/* At any moment, most of eight processes are waiting for the tracer at the hook. */
static void queue_at_the_hook(void) {
  fork(), fork(), fork();
  cycle();
  say("busy");
  for (;;)
    cycle();
}

/* Stops a child, and says whether it is in code that no loaded file has. */
static int stops_outside_any_file(pid_t child) {
  kill(child, SIGSTOP);
  REQUIRE(waitpid(child, 0, WUNTRACED) == child);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/syscall", child);
  FILE *file = fopen(path, "r");
  void *pc;
  Dl_info owner;
  const int is_outside = fscanf(file, "-1 %*p %p", &pc) == 1 && !dladdr(pc, &owner);
  fclose(file);
  return is_outside;
}

/* Leaves a child stopped inside the free filter. */
static void stopped_in_free(void) {
  add(make("kept"));
  const pid_t child = fork();
  if (child == 0) {
    for (;;) {
      void *volatile block = malloc(40);
      free(block);
    }
  }
  while (!stops_outside_any_file(child)) {
    kill(child, SIGCONT);
    usleep(1000);
  }
  say("stopped");
  pause();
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

/* It gives up after a minute or so, since a suspended tracer enforces no time limit. */
static int reaches_state(pid_t process, char wanted) {
  char path[32], state = 0;
  snprintf(path, sizeof path, "/proc/%d/stat", process);
  for (int tries = 0; state != wanted && tries < 60000; ++tries, usleep(1000)) {
    FILE *stat = fopen(path, "r");
    REQUIRE(stat && fscanf(stat, "%*s %*s %c", &state) == 1);
    fclose(stat);
  }
  return state == wanted;
}

static pid_t tracer;
static int line_to_parent[2];

static void have_tracer_suspended(void) {
  REQUIRE(write(line_to_parent[1], "", 1) == 1);
  REQUIRE(reaches_state(tracer, 'T'));
}

/* Kills a child at a stop that the tracer has not seen and now never will, and waits for all its descendants. */
static void kill_unseen(void (*run_child)(void)) {
  tracer = getppid();
  REQUIRE(pipe(line_to_parent) == 0);
  const pid_t child = fork();
  if (child == 0)
    run_child();
  close(line_to_parent[1]);
  char byte;
  REQUIRE(read(line_to_parent[0], &byte, 1) == 1);
  kill(tracer, SIGSTOP);
  const int has_stopped = reaches_state(child, 't');
  kill(child, SIGKILL);
  kill(tracer, SIGCONT);
  REQUIRE(has_stopped && read(line_to_parent[0], &byte, 1) == 0 && waitpid(child, 0, 0) == child);
}

static void fork_unseen(void) {
  have_tracer_suspended();
  if (fork() == 0)
    cycle(), say("the orphan finished");
  _exit(0);
}

static void killed_in_a_fork(void) { kill_unseen(fork_unseen); }

static void *exec_unseen(void *unused) {
  REQUIRE(reaches_state(getpid(), 'Z'));
  have_tracer_suspended();
  /* The C library's function may have a breakpoint in it. */
  syscall(SYS_execve, arguments[0], arguments, 0);
  return unused;
}

static void hand_over_to(void *(*successor)(void *)) {
  pthread_t thread;
  pthread_create(&thread, 0, successor, 0);
  pthread_exit(0);
}

static void leave_exec_to_a_thread(void) { hand_over_to(exec_unseen); }

static void killed_in_an_exec(void) {
  cycle();
  kill_unseen(leave_exec_to_a_thread);
}

static void *exec_when_told(void *unused) {
  REQUIRE(reaches_state(getpid(), 'Z'));
  say("ready");
  getchar();
  return exec_again(unused);
}

static void exec_without_a_leader(void) { hand_over_to(exec_when_told); }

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
                                             SCENARIO(ignored_signal_wakes_no_ring),
                                             SCENARIO(handled_signal_still_wakes),
                                             SCENARIO(stopped_twice_in_one_call),
                                             SCENARIO(many_workers),
                                             SCENARIO(stopped_child),
                                             SCENARIO(spawning),
                                             SCENARIO(undumpable_child),
                                             SCENARIO(code_moved_to_anonymous_memory),
                                             SCENARIO(exec_from_a_thread),
                                             SCENARIO(leader_exits_first),
                                             SCENARIO(exit_amid_threads),
                                             SCENARIO(queue_at_the_hook),
                                             SCENARIO(stopped_in_free),
                                             SCENARIO(outliving_child),
                                             SCENARIO(killed_in_a_fork),
                                             SCENARIO(killed_in_an_exec),
                                             SCENARIO(exec_without_a_leader),
                                             SCENARIO(echo),
                                             {0}});
}
