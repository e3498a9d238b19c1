/* Handlers for `fork` and `quick_exit`, and a child that makes first calls and exits. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int steps;

static void prepare(void) { steps += 1; }
static void in_parent(void) { steps += 10; }
static void in_child(void) { steps += 100; }
static void at_the_end(void) { printf("quick exit after %d\n", steps), fflush(stdout); }

int main(void) {
  pthread_atfork(prepare, in_parent, in_child);
  at_quick_exit(at_the_end);
  if (fork() == 0)
    exit(steps);
  int status = 0;
  wait(&status);
  printf("child %d\n", WEXITSTATUS(status));
  quick_exit(4);
}
