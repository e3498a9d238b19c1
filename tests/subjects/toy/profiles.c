/* Usage: profiles SCENARIO [fixed]. Each scenario spends its time in JIT code that perf cannot name, unless it is
   fixed. It prints the path of its map. */

#include "toy_image.h"

#include <dlfcn.h>
#include <poll.h>
#include <sys/wait.h>

enum { MILLISECONDS = 200 * SLOWNESS };

static int fixed;
static FILE *map;
static char *code;

static void name(const void *at, int size, const char *function) {
  fprintf(map, "%lx %x %s\n", (uintptr_t)at, size, function);
  fflush(map);
}

static void run_named(const void *at, int size, const char *function) {
  name(fixed ? code : at, fixed ? SPIN_SIZE : size, fixed ? "kernel" : function);
  spin(code, MILLISECONDS);
}

static void stub_left_out(void) {
  char *stub = code + 2 * (size_t)SPIN_SIZE;
  write_spin(stub);
  if (fixed)
    name(stub, SPIN_SIZE, "stub");
  run_named(code, SPIN_SIZE, "kernel");
  spin(stub, MILLISECONDS);
}

static void never_flushed(void) {
  fprintf(map, "%lx %x kernel\n", (uintptr_t)code, SPIN_SIZE);
  spin(code, MILLISECONDS);
  if (!fixed)
    _exit(0);
}

static void in_decimal(void) {
  fprintf(map, fixed ? "%lx %x kernel\n" : "%lu %u kernel\n", (uintptr_t)code, SPIN_SIZE);
  spin(code, MILLISECONDS);
}

static void cut_to_32_bits(void) { run_named((void *)(uintptr_t)(uint32_t)(uintptr_t)code, SPIN_SIZE, "kernel"); }

static void staging_buffer(void) {
  /* With its padding, the function is long enough to be known by its bytes. */
  static char buffer[SPIN_SIZE];
  memcpy(buffer, (unsigned char[]){0x0f, 0x1f, 0x40, 0}, 4);
  write_spin(buffer + 4);
  memcpy(code, buffer, SPIN_SIZE);
  name(code + PAGE / 2, SPIN_SIZE, "another");
  run_named(buffer, SPIN_SIZE, "kernel");
}

static void file_backed(void) {
  const int file = memfd_create("code", 0);
  REQUIRE(write(file, code, PAGE) == PAGE);
  if (!fixed)
    code = mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
  run_named(code, SPIN_SIZE, "kernel");
}

static void name_first(void) {
  if (!fixed)
    fprintf(map, "kernel %lx %x\n", (uintptr_t)code, SPIN_SIZE);
  run_named(code + PAGE / 2, SPIN_SIZE, "another");
}

static void size_zero(void) {
  /* perf names the first byte even so, and the loop must not be there. */
  PUT_CODE(code, NOP, COUNTER);
  run_named(code, 0, "kernel");
}

static void short_name(void) { run_named(code, SPIN_SIZE, "f"); }

static void work(void) {
  while (clock() < CLOCKS_PER_SEC / 1000 * MILLISECONDS)
    for (volatile int i = 0; i < 1000000; ++i) {
    }
}

static void frame_pointer_not_kept(void) {
  fixed ? PUT_CODE(code, FRAMED_CALLER) : PUT_CODE(code, CHAIN_BREAKER);
  name(code, SPIN_SIZE, "kernel");
  ((jit_function *)code)(work);
  __asm__ volatile("");
}

/* The rest are correct for perf. */

static void withdrawn_early(void) {
  struct entry *entry = add(make_at("kernel", code));
  run_named(code, SPIN_SIZE, "kernel");
  if (!fixed)
    withdraw(entry);
  spin(code, MILLISECONDS);
}

static void lines_for_data(void) {
  static char bytecode[SPIN_SIZE];
  name(bytecode, SPIN_SIZE, "bytecode");
  name(code + 1, 0, "label");
  run_named(code, SPIN_SIZE, "kernel");
}

static void child_runs_inherited_code(void) {
  name(code, SPIN_SIZE, "kernel");
  if (fork() == 0)
    spin(code, MILLISECONDS), _exit(0);
  wait(0);
}

/* It spins until its input ends. */
static void in_place_of_a_library(void) {
  void *library = dlopen("libm.so.6", RTLD_NOW);
  char *function = dlsym(library, "cos");
  run_named(code, SPIN_SIZE, "kernel");
  REQUIRE(dlclose(library) == 0);
  code = function - (uintptr_t)function % PAGE;
  REQUIRE(mmap(code, PAGE, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == code);
  write_spin(code);
  if (fixed)
    name(code, SPIN_SIZE, "second");
  spin(code, MILLISECONDS);
}

/* Forty functions take turns at a few places. Only the one whose number is in HOT runs. */
static void crowded(void) {
  for (size_t number = 0; number < 40; ++number) {
    char function[16], *place = code + SPIN_SIZE * (number * 7 % 11);
    snprintf(function, sizeof function, "function_%zu", number);
    write_spin(place);
    name(place, (int)(SPIN_SIZE * (1 + number % 3)), function);
    if (number == strtoul(getenv("HOT"), 0, 10))
      spin(place, MILLISECONDS / 4);
  }
}

/* The first function is never sampled, and its line is just like the second's. */
static void replaced_at_once(void) {
  if (!fixed)
    PUT_CODE(code, RETURN);
  name(code, SPIN_SIZE, "first_name");
  write_spin(code);
  run_named(code, SPIN_SIZE, "kernel");
}

static void serves(void) {
  name(code, SPIN_SIZE, "kernel");
  add(make_at("kernel", code));
  puts("serving");
  fflush(stdout);
  while (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) == 0)
    spin(code, 10);
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  map = open_own_map();
  write_spin(code = map_code());
  return choose(argv[1], (struct scenario[]){SCENARIO(stub_left_out),
                                             SCENARIO(never_flushed),
                                             SCENARIO(in_decimal),
                                             SCENARIO(cut_to_32_bits),
                                             SCENARIO(staging_buffer),
                                             SCENARIO(file_backed),
                                             SCENARIO(name_first),
                                             SCENARIO(size_zero),
                                             SCENARIO(short_name),
                                             SCENARIO(frame_pointer_not_kept),
                                             SCENARIO(withdrawn_early),
                                             SCENARIO(lines_for_data),
                                             SCENARIO(child_runs_inherited_code),
                                             SCENARIO(serves),
                                             SCENARIO(crowded),
                                             SCENARIO(replaced_at_once),
                                             SCENARIO(in_place_of_a_library),
                                             {0}});
}
