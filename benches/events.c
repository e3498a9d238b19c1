/* Usage: events keep|inspect|churn|bare|spin COUNT
 *
 * `keep` registers COUNT functions, and `inspect` prints the nanoseconds that jitsan then takes to list them. The next
 * two print the nanoseconds for each of COUNT stops: `churn` calls the
 * hook, and `bare` has a child run into a breakpoint, and does nothing but let it go on. `spin` prints those for each
 * of COUNT million turns of a loop in JIT code. */

#include "../tests/subjects/toy/toy_jit.h"

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void bare(int count) {
  const pid_t child = fork();
  if (child == 0) {
    REQUIRE(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
    for (int stop = 0; stop < count; ++stop)
      __asm__ volatile("int3");
    _exit(0);
  }
  for (int status; waitpid(child, &status, 0) == child && WIFSTOPPED(status);)
    ptrace(PTRACE_CONT, child, 0, 0);
}

static void spin(int millions) {
  /* imul %rax, %rax; dec %rdi; jnz back to the start; ret */
  static const unsigned char loop[] = {0x48, 0x0f, 0xaf, 0xc0, 0x48, 0xff, 0xcf, 0x75, 0xf7, 0xc3};
  void *code = mmap(NULL, sizeof loop, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(code != MAP_FAILED);
  cycle();
  ((void (*)(long))memcpy(code, loop, sizeof loop))(millions * 1000000L);
}

static void inspect(int count) {
  char own[16];
  snprintf(own, sizeof own, "%d", getpid());
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  for (int event = 0; event < count; ++event)
    add(make("kept"));
  const double start = now();
  if (fork() == 0) {
    REQUIRE(freopen("/dev/null", "w", stdout));
    _exit(execl("./jitsan", "jitsan", "inspect", "--pid", own, NULL));
  }
  int status = 0;
  REQUIRE(wait(&status) > 0 && status == 0);
  printf("%f\n", now() - start);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  const int count = atoi(argv[2]);
  if (strcmp(argv[1], "inspect") == 0)
    return inspect(count), 0;
  const double start = now();
  if (strcmp(argv[1], "bare") == 0)
    bare(count);
  if (strcmp(argv[1], "spin") == 0)
    spin(count);
  for (int event = 0; strcmp(argv[1], "churn") == 0 && event < count; event += 2)
    cycle();
  for (int event = 0; strcmp(argv[1], "keep") == 0 && event < count; ++event)
    add(make("kept"));
  printf("%f\n", (now() - start) / count);
}
