/* A handler of the program's own. */

#include <signal.h>
#include <stdio.h>

static volatile sig_atomic_t count;

static void on_signal(int number) { count += number; }
__attribute__((noinline)) static int raised_twice(void) { return raise(SIGUSR1) || raise(SIGUSR1); }

int main(void) {
  on_signal(0);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, 0);
  raised_twice();
  printf("%d\n", count);
}
