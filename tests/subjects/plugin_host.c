/* Usage: plugin_host STEP... Each step is `own`, to use the JIT here; `close`; or a library to load and use. */

#include "toy_jit.h"

#include <dlfcn.h>

int main(int argc, char **argv) {
  void *library = 0;
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "own") == 0) {
      cycle();
    } else if (strcmp(argv[i], "close") == 0) {
      REQUIRE(dlclose(library) == 0);
    } else {
      library = dlopen(argv[i], RTLD_NOW);
      REQUIRE(library);
      ((void (*)(void))dlsym(library, "plugin_cycle"))();
    }
  }
}
