/* A signal handler names JIT code while its own thread describes other code, and while another thread forks. */

#include <jitsan.h>

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNALS = 2000, SIZE = 64 };

static char *code;
static atomic_int named, unnamed;

static void on_signal(int signal) {
  (void)signal;
  // NOLINTNEXTLINE(bugprone-signal-handler): that it may be called here is what is being tested.
  ++*(jitsan_symbolize_in_signal(code, NULL, NULL) == 1 ? &named : &unnamed);
}

static jitsan_key describe(const char *start) {
  const jitsan_function function = {.name = "f", .code = start, .size = SIZE};
  const jitsan_description description = {.module = "m", .functions = &function, .function_count = 1};
  jitsan_key key = 0;
  jitsan_describe(&description, &key);
  return key;
}

/* Each child changes the index, which it could not if it waited for its parent's readers. */
static void *fork_often(void *failures) {
  while (named + unnamed < SIGNALS) {
    int status = 0;
    if (fork() == 0)
      _exit(jitsan_unregister(describe(code + SIZE + SIZE)));
    *(int *)failures += wait(&status) < 0 || status != 0;
  }
  return NULL;
}

int main(void) {
  code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  jitsan_key key = 0;
  jitsan_register_function("kept", code, SIZE, &key);
  const size_t unprepared = jitsan_symbolize_in_signal(code, NULL, NULL);
  jitsan_prepare_for_signals();

  int failures = 0;
  pthread_t forker;
  pthread_create(&forker, NULL, fork_often, &failures);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
  while (named + unnamed < SIGNALS)
    jitsan_unregister(describe(code + SIZE));
  pthread_join(forker, NULL);
  printf("%zu unprepared, %d unnamed, %d failures\n", unprepared, unnamed, failures);
}
