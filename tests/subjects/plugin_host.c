/* Usage: plugin_host STEP... Each step is `own`, to use the JIT here; `close`; or a library to load and use. Define
 * BINDING as RTLD_DEEPBIND to have libraries prefer their own symbols. */

#include "toy_jit.h"

#include <dlfcn.h>

#ifndef BINDING
#define BINDING 0
#endif

__attribute__((noinline)) static void done(void) { __asm__ volatile(""); }

int main(int argc, char **argv) {
  void *library = 0;
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "own") == 0) {
      cycle();
    } else if (strcmp(argv[i], "close") == 0) {
      REQUIRE(dlclose(library) == 0);
    } else {
      library = dlopen(argv[i], RTLD_NOW | BINDING);
      REQUIRE(library);
      ((void (*)(void))dlsym(library, "plugin_cycle"))();
    }
  }
  done();
}
