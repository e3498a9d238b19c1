/* Usage: many COUNT [NAME] [wait]
 *
 * Registers COUNT functions on each of two threads in turn, and unregisters all but every tenth. With NAME, it then
 * registers one by that name over another. With `wait`, it then says so and sleeps. */

#include "toy_jit.h"

#include <pthread.h>

static void *work(void *count) {
  for (long i = 0; i < (long)count; ++i) {
    struct entry *entry = add(make("one_of_many"));
    if (i % 10 != 0) {
      withdraw(entry);
      destroy(entry);
    }
  }
  return 0;
}

int main(int argc, char **argv) {
  pthread_t other;
  work((void *)atol(argv[1]));
  REQUIRE(pthread_create(&other, 0, work, (void *)atol(argv[1])) == 0 && pthread_join(other, 0) == 0);
  for (int i = 0; argc > 2 && i < 2; ++i)
    add(make_at(i == 0 ? argv[2] : "over_it", (void *)PAGE));
  if (argc > 3 && puts("waiting") >= 0 && fflush(stdout) == 0)
    pause();
}
