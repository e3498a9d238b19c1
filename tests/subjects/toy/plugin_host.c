/* Usage: plugin_host STEP... A step is a library to load and use, or one of these:
 *
 *   own        uses the JIT here
 *   close      closes the last library
 *   truncate   empties its file, uses the JIT here, and ends
 *   apart      loads the next libraries into namespaces of their own
 *   thread     starts a thread that does nothing
 *
 * Define BINDING as RTLD_DEEPBIND to have libraries prefer their own symbols. */

#include "toy_jit.h"

#include <dlfcn.h>
#include <pthread.h>

#ifndef BINDING
#define BINDING 0
#endif

__attribute__((noinline)) static void done(void) { __asm__ volatile(""); }

static void *idle(void *unused) { return pause(), unused; }

int main(int argc, char **argv) {
  void *library = 0;
  Lmid_t namespace = LM_ID_BASE;
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "own") == 0) {
      cycle();
    } else if (strcmp(argv[i], "close") == 0) {
      REQUIRE(dlclose(library) == 0);
    } else if (strcmp(argv[i], "truncate") == 0) {
      /* The library can no longer run its destructors. */
      REQUIRE(truncate(argv[i - 1], 0) == 0);
      cycle(), _exit(0);
    } else if (strcmp(argv[i], "apart") == 0) {
      namespace = LM_ID_NEWLM;
    } else if (strcmp(argv[i], "thread") == 0) {
      pthread_create(&(pthread_t){0}, 0, idle, 0);
    } else {
      library = namespace != LM_ID_BASE ? dlmopen(namespace, argv[i], RTLD_NOW) : dlopen(argv[i], RTLD_NOW | BINDING);
      REQUIRE(library);
      ((void (*)(void))dlsym(library, "plugin_cycle"))();
    }
  }
  done();
}
