/* A library with a JIT of its own. */

#include "toy_jit.h"

void plugin_cycle(void) {
#if defined UNLINKS_LAST
  struct entry *entry = add(make("f"));
  announce(UNREGISTER, entry);
  unlink_entry(entry);
#elif defined KEEPS
  add(make_at("jit_of_plugin", map_pages(PAGE)));
#elif defined LEAVES_SILENTLY
  unlink_entry(add(make("f")));
#else
  cycle();
#endif
}
