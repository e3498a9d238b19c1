/* A library with a JIT of its own. */

#include "toy_jit.h"

void plugin_cycle(void) { cycle(); }
