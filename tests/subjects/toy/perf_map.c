/* Usage: perf_map SCENARIO [fixed]. Each scenario misuses its perf map, unless it is fixed, and prints the map's path.
 */

#include "toy_jit.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static int fixed;
static char path[64], **arguments;

static const char *own_path(void) {
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  puts(path);
  fflush(stdout);
  return path;
}

static FILE *open_map(const char *mode) { return fopen(own_path(), mode); }

static FILE *open_directly(void) {
  return fdopen((int)syscall(SYS_openat, AT_FDCWD, own_path(), O_WRONLY | O_CREAT | O_APPEND, 0600), "a");
}

static void name(FILE *map, unsigned address, const char *function) {
  fprintf(map, "%x 20 %s\n", address, function);
  fflush(map);
}

static void address_reused(void) {
  FILE *map = open_map("w");
  name(map, 0x1000, "old_code");
  name(map, 0x1000, "old_code");
  name(map, fixed ? 0x1020 : 0x101f, "new_code");
  unlink(path);
}

static void opened_again(void) {
  for (unsigned i = 1; i <= 2; ++i) {
    FILE *map = open_map(fixed ? "a" : "w");
    name(map, 0x1000 * i, i == 1 ? "first" : "second");
    fclose(map);
  }
}

/* Fixed, it writes the whole map again. */
static void truncated(void) {
  FILE *map = open_map("a");
  name(map, 0x1000, "first");
  REQUIRE(ftruncate(fileno(map), 0) == 0);
  name(map, 0x2000, "second");
  if (fixed)
    name(map, 0x1000, "first");
}

static void inherited(void) {
  FILE *map = open_map("w");
  if (fork() == 0)
    name(fixed ? open_map("w") : map, 0x1000, "child_code"), _exit(0);
  wait(0);
  name(map, 0x1000, "parent_code");
}

static void path_inherited(void) {
  fclose(open_map("w"));
  if (fork() == 0)
    name(fopen(fixed ? own_path() : path, "a"), 0x1000, "child_code"), _exit(0);
  wait(0);
}

static void overwritten(void) {
  for (unsigned i = 1; i <= 2; ++i) {
    FILE *map = open_map(i == 1 || fixed ? "a" : "r+");
    name(map, 0x1000 * i, i == 1 ? "first" : "other");
    fclose(map);
  }
}

static void truncated_by_a_child(void) {
  FILE *map = open_map("a");
  name(map, 0x1000, "parent_code");
  if (fork() == 0)
    _exit(fixed ? 0 : ftruncate(fileno(map), 0));
  wait(0);
}

static void inherited_across_exec(void) {
  FILE *map = open_map(fixed ? "we" : "w");
  char descriptor[16];
  snprintf(descriptor, sizeof descriptor, "%d", fileno(map));
  name(map, 0x1000, "parent_code");
  if (fork() == 0)
    execl(arguments[0], arguments[0], "after_exec", descriptor, (char *)0);
  wait(0);
}

static void inherited_across_exec_in_the_child(void) { dprintf(atoi(arguments[2]), "2000 20 child_code\n"); }

/* Two JITs open the map, and the second appends. */
static void written_and_appended(void) {
  FILE *first = open_map(fixed ? "a" : "w"), *second = open_map("a");
  name(first, 0x1000, "early");
  name(second, 0x2000, "first");
  name(first, 0x3000, "other");
}

static void appended_after_exec(void) {
  const int is_second = getenv("IS_SECOND") != 0;
  name(open_map(is_second && fixed ? "w" : "a"), 0x1000, is_second ? "new_code" : "old_code");
  setenv("IS_SECOND", "1", 1);
  if (!is_second)
    execv(arguments[0], arguments);
}

/* The rest are correct. */

static void child_writes_elsewhere(void) {
  name(open_map("w"), 0x1000, "parent_code");
  if (fork() == 0) {
    const int nowhere = open("/dev/null", O_WRONLY);
    for (int i = 0; i < 5000; ++i)
      REQUIRE(write(nowhere, "x", 1) == 1);
    _exit(0);
  }
  wait(0);
}

static void reopened_for_each_line(void) {
  own_path();
  for (unsigned i = 1; i <= 20000; ++i) {
    const int map = open(path, O_WRONLY | O_CREAT, 0600);
    REQUIRE(lseek(map, 0, SEEK_END) >= 0 && dprintf(map, "%x 20 function_%u\n", 0x20 * i, i) > 0 && close(map) == 0);
  }
}

/* What is put there unseen before an `exec` stands for what an earlier process with this id has left. */
static void leftover(void) {
  if (!fixed) {
    name(open_directly(), 0x1000, "earlier");
    execl(arguments[0], arguments[0], "leftover", "again", (char *)0);
  }
  name(open_map("a"), 0x1000, "later");
}

static void opened_directly(void) { name(open_directly(), 0x1000, "function"); }

static void wild_path(void) {
  const char *volatile wild = (const char *)8;
  REQUIRE(open(wild, O_RDONLY) < 0 && errno == EFAULT);
  name(open_map("w"), 0x1000, "f");
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  arguments = argv;
  return choose(argv[1], (struct scenario[]){SCENARIO(address_reused),
                                             SCENARIO(opened_again),
                                             SCENARIO(truncated),
                                             SCENARIO(inherited),
                                             SCENARIO(path_inherited),
                                             SCENARIO(overwritten),
                                             SCENARIO(truncated_by_a_child),
                                             SCENARIO(inherited_across_exec),
                                             {"after_exec", inherited_across_exec_in_the_child},
                                             SCENARIO(written_and_appended),
                                             SCENARIO(appended_after_exec),
                                             SCENARIO(child_writes_elsewhere),
                                             SCENARIO(reopened_for_each_line),
                                             SCENARIO(leftover),
                                             SCENARIO(opened_directly),
                                             SCENARIO(wild_path),
                                             {0}});
}
