/* Usage: guarded SCENARIO. Programs that guard their memory or their privileges, or that have a tracer of their own. */

#include "harm.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* The daemon runs into every kind of breakpoint once jitsan has ended. */
static void become_a_daemon(void) {
  const int was_dumpable = prctl(PR_GET_DUMPABLE);
  if (fork() != 0)
    _exit(0);
  usleep(300000);
  load_a_library();
  cycle();
  REQUIRE(prctl(PR_GET_DUMPABLE) == was_dumpable);
}

static void undumpable_daemon(void) {
  prctl(PR_SET_DUMPABLE, 0);
  become_a_daemon();
}

/* It dies if it is made to call prctl. */
static void sandboxed_daemon(void) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  prctl(PR_SET_DUMPABLE, 0);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
  if (fork() != 0)
    _exit(0);
  usleep(300000);
  load_a_library();
}

static void daemon_that_drops_root(void) {
  REQUIRE(setgid(65534) == 0 && setuid(65534) == 0);
  become_a_daemon();
}

static void is_root(void) { REQUIRE(geteuid() == 0); }

static void locks_its_memory(void) {
  REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4 << 20, 4 << 20}) == 0);
  REQUIRE(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
}

static void *nap(void *unused) { return usleep(20000), unused; }

/* glibc calls free as these end, after the allocator has cleaned up after them. */
static void detached_threads(void) {
  struct entry *entry = add(make("kept"));
  for (int round = 0; round < 10; ++round) {
    for (int i = 0; i < 12; ++i)
      pthread_detach(start(nap, 0));
    usleep(60000);
  }
  withdraw(entry);
}

static void detached_threads_in_a_daemon(void) {
  add(make("inherited"));
  become_a_daemon();
  detached_threads();
}

static void *register_once(void *unused) { return cycle(), unused; }

static void undumpable_with_threads(void) {
  prctl(PR_SET_DUMPABLE, 0);
  struct entry *entry = add(make("kept"));
  pthread_join(start(register_once, 0), 0);
  withdraw(entry);
}

static void child_asks_to_be_traced(void) {
  const pid_t child = fork();
  if (child == 0) {
    REQUIRE(syscall(SYS_ptrace, PTRACE_TRACEME, 0, 0, 0) == 0);
    cycle();
    _exit(0);
  }
  expect_success(child);
}

static void attaches_to_its_child(void) {
  const pid_t child = fork();
  if (child == 0)
    start(nap, 0), usleep(300000), cycle(), _exit(0);
  REQUIRE(ptrace(PTRACE_SEIZE, child, 0, 0) == 0);
  expect_success(child);
}

static void *leak(void *unused) {
  static void *volatile lost;
  lost = malloc(77);
  lost = 0;
  return lost ? 0 : unused;
}

static void leaks(void) { pthread_join(start(leak, 0), 0); }

static void *sleep_for_ever(void *unused) { return pause(), unused; }

static void ends_beside_a_thread(void) { start(sleep_for_ever, 0); }

static void *serve(void *unused) {
  for (say("ready"); getchar() != EOF; say("done"))
    cycle(), load_a_library();
  exit(unused != 0);
}

/* The first thread ends at the first line of input. */
static void leader_exits(void) {
  say("ready");
  await_a_line();
  start(serve, 0);
  pthread_exit(0);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  cycle();
  REQUIRE(choose(argv[1], (struct scenario[]){SCENARIO(undumpable_daemon),
                                              SCENARIO(undumpable_with_threads),
                                              SCENARIO(sandboxed_daemon),
                                              SCENARIO(daemon_that_drops_root),
                                              SCENARIO(is_root),
                                              SCENARIO(locks_its_memory),
                                              SCENARIO(detached_threads),
                                              SCENARIO(detached_threads_in_a_daemon),
                                              SCENARIO(child_asks_to_be_traced),
                                              SCENARIO(attaches_to_its_child),
                                              SCENARIO(leaks),
                                              SCENARIO(ends_beside_a_thread),
                                              SCENARIO(leader_exits),
                                              {0}}) == 0);
  say("done");
}
