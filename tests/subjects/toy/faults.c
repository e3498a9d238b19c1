/* Usage: faults SCENARIO [fixed]. Each scenario breaks one rule, unless it is fixed. */

#include "toy_jit.h"

#include <fcntl.h>
#include <pthread.h>

static int fixed;

/* Registers `count` functions and returns the one in the middle. */
static struct entry *add_many(int count) {
  struct entry *middle = 0;
  for (int i = 0; i < count; ++i) {
    struct entry *entry = add(make(i == count / 2 ? "middle" : "filler"));
    middle = i == count / 2 ? entry : middle;
  }
  return middle;
}

static void image_freed(void) {
  struct entry *victim = add_many(9);
  if (fixed)
    withdraw(victim);
  free(victim->image);
  cycle();
}

/* The free changes no byte of the image, and the list is too long to be audited before the block is in use again. */
static void image_inside_a_freed_block(void) {
  add_many(3000);
  struct entry *victim = make("victim");
  char *block = malloc(2 * sizeof(struct image));
  victim->image = memcpy(block + sizeof(struct image), victim->image, victim->size);
  add(victim);
  if (fixed)
    withdraw(victim);
  free(block);
  cycle();
}

static void image_freed_just_before_it_is_withdrawn(void) {
  struct entry *victim = add(make("victim"));
  if (!fixed)
    free(victim->image);
  withdraw(victim);
}

static void entry_freed(void) {
  struct entry *victim = add_many(9);
  if (fixed)
    withdraw(victim);
  free(victim);
  cycle();
}

static void entry_freed_before_the_hook(void) {
  struct entry *volatile victim = add(make("victim"));
  unlink_entry(victim);
  if (!fixed)
    free(victim);
  announce(UNREGISTER, victim);
}

static void same_code_at_a_dead_entrys_address(void) {
  char *code = map_pages(PAGE);
  struct entry *first = add(make_at("kernel", code));
  if (fixed)
    withdraw(first);
  munmap(code, PAGE);
  map_page_at(code);
  add(make_at("kernel", code));
}

static void image_changed_in_a_long_list(void) {
  struct entry *victim = add_many(5000);
  if (!fixed)
    ((struct image *)victim->image)->strings[8] = '!';
  add_many(8000);
}

static void image_freed_in_a_long_list(void) {
  struct entry *victim = add_many(20000);
  if (fixed)
    withdraw(victim);
  free(victim->image);
  cycle();
}

static struct entry *add_large(const char *name) {
  struct entry *entry = make(name);
  entry->image = memcpy(calloc(1, 1 << 20), entry->image, entry->size);
  entry->size = 1 << 20;
  return add(entry);
}

static void image_changed_among_large_ones(void) {
  struct entry *victim = add_large("victim");
  for (int i = 0; i < 18; ++i)
    add_large("filler");
  ((char *)victim->image)[victim->size - 1] = (char)!fixed;
  add_large("last");
}

static void image_changed_after_much_churn(void) {
  add_many(20);
  for (int i = 0; i < 3000; ++i)
    cycle();
  struct entry *victim = add(make("victim"));
  if (!fixed)
    memset(victim->image, 0, victim->size);
  cycle();
  withdraw(victim);
}

static void image_changed_before_an_exec(void) {
  struct entry *victim = add_many(3);
  if (!fixed)
    memset(victim->image, 0, victim->size);
  execlp("true", "true", (char *)0);
}

static void image_unmapped(void) {
  struct entry *victim = make("victim");
  victim->image = memcpy(map_pages(PAGE), victim->image, victim->size);
  add(victim);
  if (fixed)
    withdraw(victim);
  munmap(victim->image, PAGE);
  cycle();
}

static void entry_cleared_before_the_hook(void) {
  struct entry *victim = add(make("victim"));
  unlink_entry(victim);
  if (!fixed)
    memset(victim, 0, sizeof *victim);
  announce(UNREGISTER, victim);
}

static void image_freed_at_exit(void) {
  struct entry *victim = add_many(3);
  if (!fixed)
    free(victim->image);
}

static void entries_freed_at_exit(void) {
  add_many(20);
  while (fixed && LIST.first)
    withdraw(LIST.first);
  struct entry *last = LIST.first;
  while (last && last->next)
    last = last->next;
  for (struct entry *prev; last; last = prev) {
    prev = last->prev;
    destroy(last);
  }
}

static void overlap(void) {
  char *code = map_pages(PAGE);
  add(make_at("old", code));
  add_many(5);
  add(make_at("new", code + (fixed ? CODE_SIZE : CODE_SIZE - 1)));
}

/* The old entry goes at once, as if it had been merged, but its code has been replaced. */
static void larger_code_over_a_dead_entrys(void) {
  char *code = memset(map_pages(PAGE), 0xc3, PAGE);
  struct entry *old = add(make_at("old", code));
  if (fixed)
    withdraw(old);
  add(resized(make_at("new", memset(code, 0x90, 8)), 2 * CODE_SIZE));
  if (!fixed)
    withdraw(old);
}

static void back_link(void) {
  struct entry *victim = add_many(9);
  if (!fixed)
    victim->prev = victim->next;
  cycle();
}

static void *idle(void *unused) { return pause(), unused; }

static void beside_a_thread(void *(*start)(void *)) {
  pthread_t thread;
  pthread_create(&thread, 0, start, 0);
}

static void back_link_at_exit_beside_an_idle_thread(void) {
  beside_a_thread(idle);
  struct entry *victim = add_many(5000);
  if (!fixed)
    victim->prev = 0;
}

static void cyclic(void) {
  struct entry *victim = add_many(9);
  if (!fixed)
    victim->next = LIST.first;
  cycle();
}

static void wild_next(void) {
  struct entry *victim = add_many(9);
  if (!fixed)
    victim->next = (void *)0xdeadbeef;
  cycle();
}

static void wild_first(void) {
  cycle();
  if (!fixed)
    LIST.first = (void *)-8;
}

static void wild_relevant(void) { announce(REGISTER, fixed ? (link_after(0, make("f")), LIST.first) : (void *)8); }

static void tail_lost(void) {
  struct entry *victim = add_many(9);
  if (!fixed)
    victim->next = 0;
  cycle();
}

static void never_linked(void) {
  struct entry *victim = make("victim");
  if (fixed)
    link_after(0, victim);
  announce(REGISTER, victim);
}

static void never_unlinked(void) {
  struct entry *victim = add_many(3);
  if (fixed)
    unlink_entry(victim);
  announce(UNREGISTER, victim);
}

static void endless(void) {
  for (int i = 0; i < (fixed ? 0 : 200000); ++i)
    link_after(0, calloc(1, sizeof(struct entry)));
  add_many(1000);
}

static void huge_image(void) {
  struct entry *victim = make("victim");
  if (!fixed)
    victim->size = (uint64_t)64 << 40;
  add(victim);
}

static void null_image(void) {
  struct entry *victim = make("victim");
  if (!fixed)
    victim->image = 0;
  add(victim);
}

static void cut_image(void) {
  struct entry *victim = make("victim");
  if (!fixed)
    victim->size = 100;
  add(victim);
}

static void image_cut_inside_its_magic(void) {
  struct entry *victim = make("victim");
  if (!fixed)
    victim->size = 3;
  add(victim);
}

static void size_never_set(void) {
  struct entry *victim = make("victim");
  if (!fixed)
    victim->size = 0;
  add(victim);
}

static void image_never_set(void) { add(fixed ? make("victim") : calloc(1, sizeof(struct entry))); }

static void malformed_image(void) {
  struct entry *victim = make("victim");
  if (!fixed)
    ((struct image *)victim->image)->sections[2].sh_size = (uint64_t)-24;
  add(victim);
}

static void announced_twice(void) {
  struct entry *victim = add_many(3);
  if (!fixed)
    announce(REGISTER, victim);
}

static void withdrawn_twice(void) {
  struct entry *victim = add_many(3);
  withdraw(victim);
  if (!fixed)
    announce(UNREGISTER, victim);
}

static void joins_silently(void) {
  struct entry *victim = make("victim");
  link_after(add_many(9), victim);
  if (fixed)
    announce(REGISTER, victim);
  cycle();
}

static void hook_never_called(void) {
  link_after(0, make("victim"));
  if (fixed)
    announce(REGISTER, LIST.first);
}

static void leaves_silently(void) {
  struct entry *victim = add_many(9);
  unlink_entry(victim);
  if (fixed)
    announce(UNREGISTER, victim);
  cycle();
}

static void leaves_silently_and_is_reused(void) {
  struct entry *victim = add_many(3);
  unlink_entry(victim);
  if (fixed)
    announce(UNREGISTER, victim);
  *victim = *make("successor");
  add(victim);
}

static void comes_and_goes_silently_beside_a_thread(void) {
  beside_a_thread(idle);
  struct entry *victim = make("victim");
  fixed ? (void)add(victim) : link_after(0, victim);
  cycle();
  fixed ? withdraw(victim) : unlink_entry(victim);
}

static pthread_barrier_t job_done;

static void *pool_worker(void *unused) {
  leaves_silently();
  pthread_barrier_wait(&job_done);
  return idle(unused);
}

static void leaves_silently_on_a_pool(void) {
  pthread_barrier_init(&job_done, 0, 2);
  beside_a_thread(pool_worker);
  pthread_barrier_wait(&job_done);
}

static void version(void) {
  LIST.version = fixed ? 1 : 2;
  cycle();
}

static void action(void) {
  cycle();
  announce(fixed ? NO_ACTION : 7, 0);
}

static void image_listed_twice(void) {
  struct entry *first = add(make("twin")), *second = make("other");
  if (!fixed)
    second->image = first->image;
  add(second);
}

static void hostile_name(void) {
  char *code = map_pages(PAGE);
  add(make_at("\033[2J\n\377", code));
  add(make_at("new", fixed ? code + CODE_SIZE : code));
}

static void crashes_afterwards(void) {
  overlap();
  abort();
}

/* An event loop does this under a slow reader of its log. */
static void leaves_its_stderr_full(void) {
  overlap();
  REQUIRE(fcntl(STDERR_FILENO, F_SETFL, O_NONBLOCK) == 0);
  while (write(STDERR_FILENO, "\n", 1) > 0)
    continue;
  puts("full");
}

static void hangs_afterwards(void) {
  overlap();
  puts("hanging");
  fflush(stdout);
  pause();
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  return choose(argv[1], (struct scenario[]){SCENARIO(image_freed),
                                             SCENARIO(image_inside_a_freed_block),
                                             SCENARIO(image_freed_just_before_it_is_withdrawn),
                                             SCENARIO(entry_freed),
                                             SCENARIO(entry_freed_before_the_hook),
                                             SCENARIO(same_code_at_a_dead_entrys_address),
                                             SCENARIO(image_changed_in_a_long_list),
                                             SCENARIO(image_changed_after_much_churn),
                                             SCENARIO(image_changed_before_an_exec),
                                             SCENARIO(image_unmapped),
                                             SCENARIO(entry_cleared_before_the_hook),
                                             SCENARIO(image_freed_at_exit),
                                             SCENARIO(entries_freed_at_exit),
                                             SCENARIO(overlap),
                                             SCENARIO(larger_code_over_a_dead_entrys),
                                             SCENARIO(image_freed_in_a_long_list),
                                             SCENARIO(image_changed_among_large_ones),
                                             SCENARIO(back_link),
                                             SCENARIO(back_link_at_exit_beside_an_idle_thread),
                                             SCENARIO(cyclic),
                                             SCENARIO(wild_next),
                                             SCENARIO(wild_first),
                                             SCENARIO(wild_relevant),
                                             SCENARIO(tail_lost),
                                             SCENARIO(never_linked),
                                             SCENARIO(never_unlinked),
                                             SCENARIO(endless),
                                             SCENARIO(huge_image),
                                             SCENARIO(null_image),
                                             SCENARIO(cut_image),
                                             SCENARIO(image_cut_inside_its_magic),
                                             SCENARIO(size_never_set),
                                             SCENARIO(image_never_set),
                                             SCENARIO(malformed_image),
                                             SCENARIO(announced_twice),
                                             SCENARIO(withdrawn_twice),
                                             SCENARIO(joins_silently),
                                             SCENARIO(hook_never_called),
                                             SCENARIO(leaves_silently),
                                             SCENARIO(leaves_silently_and_is_reused),
                                             SCENARIO(version),
                                             SCENARIO(comes_and_goes_silently_beside_a_thread),
                                             SCENARIO(leaves_silently_on_a_pool),
                                             SCENARIO(action),
                                             SCENARIO(image_listed_twice),
                                             SCENARIO(hostile_name),
                                             SCENARIO(crashes_afterwards),
                                             SCENARIO(leaves_its_stderr_full),
                                             SCENARIO(hangs_afterwards),
                                             {0}});
}
