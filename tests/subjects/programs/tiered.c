/* Usage: tiered loop|profile|fork|signals|last-thread|exit. Under `jitsan run --tiered`, it does that while code is
 * hot. */

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile unsigned long turns, signals;
static volatile sig_atomic_t is_on_wrong_thread;
static pthread_t main_thread;

static void take_turn(void) { ++turns; }

/* Only the optimiser can prove this, and only once it has inlined the function. */
static int is_optimised(int seven) { return __builtin_constant_p(seven); }

static void until_optimised(void) {
  take_turn();
  while (!is_optimised(7))
    ++turns;
  take_turn();
}

static void churn(unsigned long count) {
  for (unsigned long turn = 0; turn < count; ++turn)
    turns = turns % 1009 + turn;
}

static void on_signal(int signal) {
  is_on_wrong_thread |= signal != SIGALRM || pthread_self() != main_thread;
  churn(3000);
  ++signals;
}

/* The handler's code gets hot. A first call must not come from a handler, so each function has had its own. */
static int under_signals(void) {
  const struct itimerval often = {{0, 500}, {0, 500}}, never = {{0, 0}, {0, 0}};
  main_thread = pthread_self();
  churn(1);
  signal(SIGALRM, on_signal);
  on_signal(SIGALRM);
  setitimer(ITIMER_REAL, &often, NULL);
  while (signals < 200)
    ++turns;
  setitimer(ITIMER_REAL, &never, NULL);
  return is_on_wrong_thread;
}

/* Each child is forked while the loop is being compiled, and must get a thread of its own for the next. */
static int in_children(void) {
  int status = 0;
  for (int round = 0; round < 5 && status == 0; ++round) {
    churn(60000);
    if (fork() == 0) {
      until_optimised();
      _exit(0);
    }
    wait(&status);
  }
  return status;
}

int main(int argc, char **argv) {
  const char *how = argv[argc - 1];
  if (strcmp(how, "loop") == 0)
    until_optimised();
  if ((strcmp(how, "fork") == 0 && in_children() != 0) || (strcmp(how, "signals") == 0 && under_signals() != 0))
    return 1;
  churn(strcmp(how, "profile") == 0 ? 100000000 : 100000);
  puts("done");
  if (strcmp(how, "last-thread") == 0)
    pthread_exit(NULL);
}
