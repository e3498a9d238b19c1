/* Usage: signals SCENARIO. Programs that count on the signals that they get, and on those that they do not. */

#include "harm.h"

#include <sys/epoll.h>
#include <sys/signalfd.h>

static volatile sig_atomic_t traps;

static void on_trap(int number) { traps += number == SIGTRAP; }

static int blocks_traps(void) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, 0, &mask);
  return sigismember(&mask, SIGTRAP);
}

static void *work_with_all_blocked(void *unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, 0);
  load_a_library();
  cycle();
  REQUIRE(blocks_traps());
  return unused;
}

static void trap_handler_beside_a_blocking_thread(void) {
  signal(SIGTRAP, on_trap);
  pthread_join(start(work_with_all_blocked, 0), 0);
  cycle();
  take_a_trap();
  REQUIRE(traps == 1);
}

static void trap_alone_is_blocked(void) {
  sigset_t trap;
  sigemptyset(&trap);
  sigaddset(&trap, SIGTRAP);
  signal(SIGTRAP, on_trap);
  sigprocmask(SIG_BLOCK, &trap, 0);
  cycle();
  REQUIRE(blocks_traps() && signal(SIGTRAP, SIG_DFL) == on_trap);
  sigprocmask(SIG_UNBLOCK, &trap, 0);
  cycle();
  REQUIRE(!blocks_traps() && signal(SIGTRAP, SIG_DFL) == SIG_DFL);
}

static void trap_is_blocked_with_no_handler(void) { work_with_all_blocked(0); }

static void trap_is_ignored(void) {
  signal(SIGTRAP, SIG_IGN);
  cycle();
  raise(SIGTRAP);
  REQUIRE(signal(SIGTRAP, SIG_DFL) == SIG_IGN);
}

static volatile int is_spawning = 1;
static int waits_for_its_children;
static _Atomic int interruptions;

/* A stream of signals must not put the timeout off for ever either. */
static void wait_in_epoll(int milliseconds) {
  sigset_t none;
  sigemptyset(&none);
  const int set = epoll_create1(0);
  interruptions += epoll_pwait(set, &(struct epoll_event){0}, 1, milliseconds, &none) != 0;
  close(set);
}

static void *spawn(void *unused) {
  for (int i = 0; i < 150; ++i) {
    const pid_t child = signal_in(0);
    if (!waits_for_its_children)
      wait_in_epoll(2);
    expect_success(child);
  }
  return unused;
}

static void *wait_meanwhile(void *unused) {
  while (is_spawning)
    wait_in_epoll(20);
  return unused;
}

static void children_end_as_their_parents_poll(void) {
  const pthread_t spawners[] = {start(spawn, 0), start(spawn, 0)}, waiter = start(wait_meanwhile, 0);
  for (int i = 0; i < 2; ++i)
    while (pthread_tryjoin_np(spawners[i], 0) != 0)
      wait_in_epoll(20);
  is_spawning = 0;
  pthread_join(waiter, 0);
  /* A parent can fall asleep just as its child is reaped, and then a tracer cannot hide the signal. That happens for
   * about one child in a thousand. A tracer that takes no care interrupts for one in eight. */
  REQUIRE(interruptions <= 6);
}

static void children_end_as_other_threads_poll(void) {
  waits_for_its_children = 1;
  children_end_as_their_parents_poll();
}

static void timeout_under_a_stream_of_signals(void) {
  const pid_t sender = fork();
  while (sender == 0 && kill(getppid(), SIGWINCH) == 0)
    usleep(5000);
  wait_in_epoll(100);
  REQUIRE(interruptions == 0);
  sigset_t none;
  sigemptyset(&none);
  REQUIRE(sigtimedwait(&none, 0, &(struct timespec){0, 100000000}) < 0 && errno == EAGAIN);
  kill(sender, SIGKILL);
}

static void raise_an_ignored_signal(int signal) {
  (void)signal;
  REQUIRE(raise(SIGWINCH) == 0);
}

/* The second signal waits until the handler has returned, to a call that the first has ended. */
static void ignored_signal_behind_a_handler(void) {
  struct sigaction action = {.sa_handler = raise_an_ignored_signal};
  int ends[2];
  REQUIRE(sigfillset(&action.sa_mask) == 0 && sigaction(SIGALRM, &action, 0) == 0 && pipe(ends) == 0);
  for (int round = 0; round < 3; ++round) {
    ualarm(200000, 0);
    REQUIRE(read(ends[0], &(char){0}, 1) < 0 && errno == EINTR);
  }
}

/* It shuts down at the first SIGTERM, and takes a second for an order to stop at once. */
static void takes_sigterm_from_a_file(void) {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  sigprocmask(SIG_BLOCK, &term, 0);
  say("ready");
  REQUIRE(read(signalfd(-1, &term, 0), &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0);
  REQUIRE(sigtimedwait(&term, 0, &(struct timespec){0, 400000000}) < 0);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  cycle();
  REQUIRE(choose(argv[1], (struct scenario[]){SCENARIO(trap_handler_beside_a_blocking_thread),
                                              SCENARIO(trap_alone_is_blocked),
                                              SCENARIO(trap_is_blocked_with_no_handler),
                                              SCENARIO(trap_is_ignored),
                                              SCENARIO(children_end_as_their_parents_poll),
                                              SCENARIO(children_end_as_other_threads_poll),
                                              SCENARIO(timeout_under_a_stream_of_signals),
                                              SCENARIO(ignored_signal_behind_a_handler),
                                              SCENARIO(takes_sigterm_from_a_file),
                                              {0}}) == 0);
  say("done");
}
