/* Usage: dumps SCENARIO [fixed]. Each scenario writes a jitdump into the current folder that perf cannot use, unless it
   is fixed. It spends its time in a function called `kernel`. */

#include "toy_dump.h"

#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { MILLISECONDS = 100 * SLOWNESS, APART = 256 };

static int fixed;
static char *code, *other, **arguments;

static int open_own(void) { return open_dump(dump_path(), header()); }

static void run(int dump, const struct load *record) {
  put(dump, record);
  spin(code, MILLISECONDS);
}

static void run_kernel(int dump) { run(dump, load("kernel", code)); }

/* The header and the file. */

static void bad_flags(void) {
  struct header own = header();
  own.flags = fixed ? 0 : (uintptr_t)&own;
  run_kernel(open_dump(dump_path(), own));
}

static void bad_version(void) {
  struct header own = header();
  own.version += !fixed;
  run_kernel(open_dump(dump_path(), own));
}

static void bad_magic(void) {
  struct header own = header();
  own.magic += !fixed;
  run_kernel(open_dump(dump_path(), own));
}

static void header_never_flushed(void) {
  FILE *dump = fopen(dump_path(), "w+");
  const struct header own = header();
  const struct load *record = load("kernel", code);
  mark(fileno(dump));
  REQUIRE(fwrite(&own, sizeof own, 1, dump) == 1 && fwrite(record, record->prefix.size, 1, dump) == 1);
  spin(code, MILLISECONDS);
  if (!fixed)
    _exit(0);
}

static void run_with_mapping(int protection) {
  const int dump = open(dump_path(), O_RDWR | O_CREAT, 0644);
  const struct header own = header();
  put_bytes(dump, &own, sizeof own);
  if (fixed || protection)
    munmap(mmap(0, PAGE, fixed ? PROT_EXEC : protection, MAP_PRIVATE, dump, 0), PAGE);
  run_kernel(dump);
}

static void never_mapped(void) { run_with_mapping(0); }

static void mapped_for_reading(void) { run_with_mapping(PROT_READ); }

static void named_otherwise(void) { run_kernel(open_dump(fixed ? dump_path() : "profile.bin", header())); }

/* The fields of a load. */

static void counter_claimed(void) {
  struct header own = header();
  own.flags = !fixed;
  run_kernel(open_dump(dump_path(), own));
}

static void run_stamped(uint64_t time) {
  const int dump = open_own();
  struct load *record = load("kernel", code);
  record->prefix.time = fixed ? record->prefix.time : time;
  run(dump, record);
}

static void wall_clock(void) { run_stamped(now(CLOCK_REALTIME)); }

static void time_zero(void) {
  if (fork() == 0)
    run_stamped(0), _exit(0);
  wait(0);
}

static void stamped_late(void) {
  const int dump = open_own();
  const struct load *early = load("kernel", code);
  spin(code, MILLISECONDS);
  put(dump, fixed ? early : load("kernel", code));
}

static void other_process(void) {
  const int dump = open_own();
  struct load *record = load("kernel", code);
  record->process = record->thread = fixed ? record->process : 1;
  run(dump, record);
}

static void repeated_index(void) {
  const int dump = open_own();
  run_kernel(dump);
  struct load *record = load("other", other);
  record->index -= !fixed;
  put(dump, record);
}

static void move_has_another_index(void) {
  const int dump = open_own();
  const struct load *record = load("kernel", other);
  struct move *moving = move(record, code);
  moving->index += !fixed;
  put(dump, record);
  put(dump, moving);
  spin(code, MILLISECONDS);
}

static void name_overflows(void) {
  const int dump = open_own();
  struct load *record = load("kernel", code);
  record->size += fixed ? 0 : PAGE;
  run(dump, record);
}

static void other_bytes(void) {
  const int dump = open_own();
  struct load *record = load("kernel", code);
  memset(record->rest + sizeof "kernel", 0xcc, fixed ? 0 : KERNEL_SIZE);
  run(dump, record);
}

static void padding_after_code(void) {
  const int dump = open_own();
  struct load *record = load("kernel", code);
  record->prefix.size += 1;
  memmove(record->rest + sizeof "kernel" + fixed, record->rest + sizeof "kernel", KERNEL_SIZE);
  run(dump, record);
}

static void staging_buffer(void) {
  static char buffer[KERNEL_SIZE];
  const int dump = open_own();
  run(dump, load("kernel", fixed ? code : write_kernel(buffer)));
}

/* The sequence of records. */

static void cut_short(void) {
  const int dump = open_own();
  const struct load *record = load("kernel", code);
  put_bytes(dump, record, record->prefix.size - !fixed);
  spin(code, MILLISECONDS);
}

static void *wait_for_ever(void *unused) {
  pause();
  return unused;
}

static void cut_short_beside_a_thread(void) {
  REQUIRE(pthread_create(&(pthread_t){0}, 0, wait_for_ever, 0) == 0);
  cut_short();
}

static void size_too_small(void) {
  const int dump = open_own();
  struct load *record = load("other", other);
  const size_t size = record->prefix.size;
  record->size = fixed ? KERNEL_SIZE : 0;
  record->prefix.size -= fixed ? 0 : KERNEL_SIZE;
  put_bytes(dump, record, size);
  run_kernel(dump);
}

/* Two threads write their records in parts, with no lock. */
static void interleaved(void) {
  const int dump = open_own();
  const struct load first = *load("other", other), *second = load("kernel", code);
  const size_t part = fixed ? first.prefix.size : offsetof(struct load, rest);
  put_bytes(dump, &first, part);
  put(dump, second);
  put_bytes(dump, (const char *)&first + part, first.prefix.size - part);
  spin(code, MILLISECONDS);
}

static void second_header(void) {
  const struct header own = header();
  put(open_own(), load("other", other));
  const int dump = open(dump_path(), O_WRONLY | O_APPEND);
  put_bytes(dump, &own, fixed ? 0 : sizeof own);
  run_kernel(dump);
}

static void closed_early(void) {
  const int dump = open_own();
  const struct prefix end = {CLOSE, sizeof end, now(CLOCK_MONOTONIC)};
  put_bytes(dump, &end, fixed ? 0 : sizeof end);
  run_kernel(dump);
  put(dump, &end);
}

/* Lines and rules. */

static void lines_not_paired(void) {
  const int dump = open_own();
  put(dump, lines(code));
  if (!fixed)
    put(dump, lines(other));
  run_kernel(dump);
  if (fixed)
    put(dump, lines(other));
  put(dump, load("other", other));
}

static void lines_after_load(void) {
  const int dump = open_own();
  if (fixed)
    put(dump, lines(code));
  run_kernel(dump);
  if (!fixed)
    put(dump, lines(code));
}

static void lines_are_offsets(void) {
  const int dump = open_own();
  struct lines *record = lines(fixed ? code : 0);
  record->address = (uintptr_t)code;
  put(dump, record);
  run_kernel(dump);
}

static void run_with_rules(const struct rules *record) {
  const int dump = open_own();
  put(dump, record);
  run_kernel(dump);
}

/* This is the order that the specification gives. */
static void rules_header_first(void) {
  const struct rules right = *rules(KERNEL_SIZE);
  struct rules wrong = right;
  const size_t table = right.size - RULES_HEADER_SIZE;
  memcpy(mempcpy(wrong.data, right.data + table, RULES_HEADER_SIZE), right.data, table);
  run_with_rules(fixed ? &right : &wrong);
}

static void rules_for_other_code(void) { run_with_rules(rules(fixed ? KERNEL_SIZE : 0)); }

static void rules_not_mapped(void) {
  struct rules *record = rules(KERNEL_SIZE);
  record->mapped_size *= fixed;
  run_with_rules(record);
}

static void rules_over_code(void) {
  const int dump = open_own();
  put(dump, rules(KERNEL_SIZE));
  put(dump, load("kernel", code));
  run(dump, load("other", fixed ? other : write_kernel(code + KERNEL_SIZE)));
}

/* Two writers. */

/* The child keeps its parent's ids, as a writer does that has asked for them once. */
static void inherited(void) {
  const int dump = open_own();
  struct load record = *load("kernel", code);
  if (fork() == 0) {
    record.process = record.thread = fixed ? (uint32_t)getpid() : record.process;
    record.prefix.time = now(CLOCK_MONOTONIC);
    run(fixed ? open_own() : dump, &record);
    _exit(0);
  }
  wait(0);
}

static void run_with_second_engine(int flags) {
  const struct header own = header();
  run_kernel(open_own());
  const int dump = open(dump_path(), O_RDWR | O_CREAT | (fixed ? O_APPEND : flags), 0644);
  put_bytes(dump, &own, fixed ? 0 : sizeof own);
  put(dump, load("others", other));
}

static void opened_again(void) { run_with_second_engine(O_TRUNC); }

static void written_over(void) { run_with_second_engine(0); }

static void replaced(void) {
  const int first = open_own();
  run_kernel(first);
  put(fixed || unlink(dump_path()) ? first : open_own(), load("other", other));
}

static void opened_again_after_exec(void) {
  if (getenv("IS_SECOND"))
    return fixed ? (void)0 : put(open_own(), load("other", other));
  run_kernel(open_own());
  setenv("IS_SECOND", "1", 1);
  execv(arguments[0], arguments);
}

/* The rest are correct. */

/* perf looks at none of these fields, passes over a kind that it does not know, finds a process by
   its thread, and sorts loads by time. */
static void tolerated(void) {
  struct header own = header();
  own.time = own.process = own.machine = own.version = 0;
  const int dump = open_dump(dump_path(), own);
  struct load earlier = *load("kernel", code);
  earlier.process = 0;
  put(dump, &(struct load){.prefix = {9, sizeof earlier, 0}});
  put(dump, load("other", other));
  put(dump, &earlier);
  run(dump, &earlier);
}

static void address_reused(void) {
  const int dump = open_own();
  put(dump, load("other", code));
  run_kernel(dump);
}

static void renamed_into_place(void) {
  const struct header own = header();
  const int dump = open(".new.dump", O_RDWR | O_CREAT, 0644);
  put_bytes(dump, &own, sizeof own);
  REQUIRE(rename(".new.dump", dump_path()) == 0);
  mark(dump);
  run_kernel(dump);
}

static void appended_by_offset(void) {
  const off_t end = lseek(open_own(), 0, SEEK_END);
  const struct load *record = load("kernel", code);
  REQUIRE(pwrite(open(dump_path(), O_WRONLY), record, record->prefix.size, end) == record->prefix.size);
  spin(code, MILLISECONDS);
}

/* The map gives the address two names, and is not what perf goes by. */
static void beside_a_map(void) {
  FILE *map = open_own_map();
  fprintf(map, "%lx 10 other\n%lx 8 kernel\n", (uintptr_t)code, (uintptr_t)code);
  address_reused();
}

static void made_long_in_advance(void) {
  const int dump = open_own();
  REQUIRE(ftruncate(dump, 1 << 20) == 0);
  run_kernel(dump);
}

static void by_system_calls(void) {
  const struct header own = header();
  const int dump = (int)syscall(SYS_openat, AT_FDCWD, dump_path(), O_RDWR | O_CREAT, 0644);
  put_bytes(dump, &own, sizeof own);
  syscall(SYS_mmap, 0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);
  run_kernel(dump);
}

static void child_runs_inherited_code(void) {
  put(open_own(), load("kernel", code));
  if (fork() == 0)
    spin(code, MILLISECONDS), _exit(0);
  wait(0);
}

static void removed(void) {
  run_kernel(open_own());
  REQUIRE(unlink(dump_path()) == 0);
}

static void serves(void) {
  put(open_own(), load("kernel", code));
  puts("serving");
  fflush(stdout);
  while (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) == 0)
    spin(code, 10);
}

/* Writes as many megabytes as its second argument says, in loads that each have an address of their own. */
static void huge(void) {
  FILE *dump = fdopen(open_own(), "w");
  struct load *record = load("kernel", code);
  const long count = (atol(arguments[2]) << 20) / record->prefix.size;
  for (long i = 0; i < count; ++i) {
    REQUIRE(fwrite(record, record->prefix.size, 1, dump) == 1);
    record->address += APART, record->index += 1;
  }
  REQUIRE(fflush(dump) == 0);
  spin(code, MILLISECONDS);
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  arguments = argv;
  code = write_kernel(map_code());
  other = write_kernel(code + APART);
  return choose(argv[1], (struct scenario[]){SCENARIO(bad_flags),
                                             SCENARIO(bad_version),
                                             SCENARIO(bad_magic),
                                             SCENARIO(header_never_flushed),
                                             SCENARIO(never_mapped),
                                             SCENARIO(mapped_for_reading),
                                             SCENARIO(named_otherwise),
                                             SCENARIO(counter_claimed),
                                             SCENARIO(wall_clock),
                                             SCENARIO(time_zero),
                                             SCENARIO(stamped_late),
                                             SCENARIO(other_process),
                                             SCENARIO(repeated_index),
                                             SCENARIO(cut_short),
                                             SCENARIO(cut_short_beside_a_thread),
                                             SCENARIO(size_too_small),
                                             SCENARIO(interleaved),
                                             SCENARIO(second_header),
                                             SCENARIO(closed_early),
                                             SCENARIO(name_overflows),
                                             SCENARIO(other_bytes),
                                             SCENARIO(padding_after_code),
                                             SCENARIO(staging_buffer),
                                             SCENARIO(lines_not_paired),
                                             SCENARIO(lines_after_load),
                                             SCENARIO(lines_are_offsets),
                                             SCENARIO(rules_header_first),
                                             SCENARIO(rules_for_other_code),
                                             SCENARIO(rules_not_mapped),
                                             SCENARIO(rules_over_code),
                                             SCENARIO(inherited),
                                             SCENARIO(opened_again),
                                             SCENARIO(written_over),
                                             SCENARIO(replaced),
                                             SCENARIO(opened_again_after_exec),
                                             SCENARIO(tolerated),
                                             SCENARIO(address_reused),
                                             SCENARIO(move_has_another_index),
                                             SCENARIO(renamed_into_place),
                                             SCENARIO(appended_by_offset),

                                             SCENARIO(beside_a_map),
                                             SCENARIO(made_long_in_advance),
                                             SCENARIO(by_system_calls),
                                             SCENARIO(child_runs_inherited_code),
                                             SCENARIO(removed),
                                             SCENARIO(serves),
                                             SCENARIO(huge),
                                             {0}});
}
