/* What the programs that jitsan must not harm have in common. Each scenario fails if it notices anything. */

#pragma once

#include "../toy/toy_jit.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

static inline pthread_t start(void *(*function)(void *), void *argument) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, 0, function, argument) == 0);
  return thread;
}

static inline void expect_success(pid_t child) {
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

/* It makes a child whose end sends an ignored SIGCHLD after that long. */
static inline pid_t signal_in(int microseconds) {
  const pid_t child = fork();
  if (child == 0)
    usleep(microseconds), _exit(0);
  return child;
}

/* It runs into the breakpoint in the dynamic linker. */
static inline void load_a_library(void) {
  void *library = dlopen("libm.so.6", RTLD_NOW);
  REQUIRE(library && dlclose(library) == 0);
}

static inline void say(const char *line) { REQUIRE(puts(line) >= 0 && fflush(stdout) == 0); }

static inline void await_a_line(void) {
  for (int letter = 0; letter != '\n' && letter != EOF;)
    letter = getchar();
}
