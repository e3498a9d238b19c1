/* Usage: drawn SCENARIO [IGNORED...]. Each scenario is hard to draw in some way. */

#include "toy_jit.h"

#include <pthread.h>
#include <sys/wait.h>

static char *const CODE = (char *)0x20000000;

/* An entry whose image names a second function, in the later half of its code. */
static struct entry *make_pair(const char *first, const char *second, const void *code) {
  struct pair {
    struct image image;
    Elf64_Sym symbols[3];
  } *pair = calloc(1, sizeof *pair);
  const size_t second_name = sizeof pair->image.strings / 2;
  describe(&pair->image, first, code);
  snprintf(pair->image.strings + second_name, second_name, "%s", second);
  pair->symbols[1] = pair->symbols[2] = pair->image.symbols[1];
  pair->symbols[2].st_name = second_name;
  pair->symbols[1].st_size = pair->symbols[2].st_size = pair->symbols[2].st_value = CODE_SIZE / 2;
  pair->image.sections[2].sh_offset = offsetof(struct pair, symbols);
  pair->image.sections[2].sh_size = sizeof pair->symbols;
  struct entry *entry = calloc(1, sizeof *entry);
  *entry = (struct entry){.image = pair, .size = sizeof *pair};
  return entry;
}

/* 20,000 entries that all stay. Number N has the functions f_N and g_N, at CODE + N * CODE_SIZE. */
static void crowd(void) {
  for (size_t i = 0; i < 20000; ++i) {
    char first[16], second[16];
    snprintf(first, sizeof first, "f_%zu", i);
    snprintf(second, sizeof second, "g_%zu", i);
    add(make_pair(first, second, CODE + i * CODE_SIZE));
  }
}

static void *add_at(void *code) { return add(code ? make_at("clashing", code) : make("bystander")); }

/* Of 40 threads, the 2nd and the 39th overlap their code. Then the main thread lists one image twice. */
static void far_lanes(void) {
  for (int i = 1; i <= 40; ++i) {
    pthread_t thread;
    char *code = i == 2 ? CODE : i == 39 ? CODE + 1 : 0;
    REQUIRE(pthread_create(&thread, 0, add_at, code) == 0 && pthread_join(thread, 0) == 0);
  }
  for (int i = 0; i < 2; ++i)
    add(make_at("twin", CODE + PAGE));
}

/* Makes one call of each kind that neither begins nor ends a bar in the usual way. */
static void odd_calls(void) {
  struct entry *inherited = add(make("inherited")), *twice = add(make("announced_twice")), *gone = add(make("gone"));
  const pid_t child = fork();
  if (child == 0) {
    withdraw(inherited);
    cycle();
    _exit(0);
  }
  REQUIRE(waitpid(child, 0, 0) == child);
  announce(REGISTER, twice);
  withdraw(gone);
  announce(UNREGISTER, gone);
  announce(REGISTER, (void *)8);
}

__attribute__((noinline)) static void known_overlaps(void) {
  for (size_t i = 0; i < 6; ++i)
    add(make_at("known", CODE + i / 2 * PAGE + i % 2));
}

/* Three overlaps from a function that a suppression can name, and then one from elsewhere. */
static void two_overlaps(void) {
  known_overlaps();
  add(make_at("under", CODE - PAGE));
  add(make_at("over", CODE - PAGE + 1));
}

int main(int argc, char **argv) {
  REQUIRE(argc > 1);
  return choose(argv[1], (struct scenario[]){
                             SCENARIO(crowd), SCENARIO(far_lanes), SCENARIO(odd_calls), SCENARIO(two_overlaps), {0}});
}
