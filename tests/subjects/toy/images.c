/* Usage: images SCENARIO [fixed]. Each scenario describes a function called `kernel` wrongly to debuggers, unless it is
   fixed. The function calls `probe`, and is on line 7 of toy.src in the scenarios that have DWARF. */

#include "toy_image.h"

#include <sys/wait.h>

enum { SIZE = sizeof((unsigned char[]){OBSCURE_CALLER}), FRAME = 48, LINKED_AT = 0x1040 };

static int fixed;
static char *code, table[128];

#define KERNEL ((struct function){"kernel", 0, SIZE})

__attribute__((noinline)) static void probe(void) { __asm__ volatile(""); }

static void write_kernel(char *at) { PUT_CODE(at, OBSCURE_CALLER); }

static struct part rules(enum table_format format, const void *at, unsigned char frame) {
  const size_t size = write_table(table, format, at, SIZE, (unsigned char[]){CALLER_RULES(FRAME, frame)}, 6);
  return (struct part)UNLOADED(format == DEBUG_FRAME ? ".debug_frame" : ".eh_frame", table, size);
}

#define TRUE_RULES rules(EH_FRAME, code, FRAME)

__attribute__((noinline)) static void run(struct entry *entry) {
  add(entry);
  ((jit_function *)code)(probe);
  withdraw(entry);
}

/* One unit with one function, each with a start and a length. */
static void run_with_dwarf(uint16_t version, const void *described, const void *lines) {
  static const unsigned char abbreviations[] = {1, 0x11, 1, 3, 8, 0x11, 1, 0x12, 7, 0x10, 6, 0, 0,
                                                2, 0x2e, 0, 3, 8, 0x11, 1, 0x12, 7, 0,    0, 0};
  const struct __attribute__((packed)) {
    uint32_t length;
    uint16_t version;
    uint32_t abbreviations;
    char address_size, unit, file[8];
    const void *unit_start;
    uint64_t unit_length;
    uint32_t lines;
    char function, name[7];
    const void *start;
    uint64_t size;
    char end;
  } info = {sizeof info - 4, version, 0, 8, 1, "toy.src", described, SIZE, 0, 2, "kernel", described, SIZE, 0};
  const struct __attribute__((packed)) {
    uint32_t length;
    uint16_t version;
    uint32_t header_length;
    char parameters[15], file[12], set_address[3];
    const void *start;
    char rows[8];
  } program = {sizeof program - 4, 2,         27,    {1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1},
               "toy.src",          {0, 9, 2}, lines, {3, 6, 1, 2, SIZE, 0, 1, 1}};
  run(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), TRUE_RULES,
                 UNLOADED(".debug_abbrev", abbreviations, sizeof abbreviations),
                 UNLOADED(".debug_info", &info, sizeof info), UNLOADED(".debug_line", &program, sizeof program)));
}

static const void *unless_fixed(uintptr_t wrong) { return fixed ? code : (const void *)wrong; }

static void nothing_relocated(void) {
  run(MAKE_IMAGE(ET_REL, KERNEL, TEXT(unless_fixed(LINKED_AT), SIZE), TRUE_RULES));
}

static void dwarf_not_relocated(void) { run_with_dwarf(4, unless_fixed(LINKED_AT), unless_fixed(LINKED_AT)); }

static void lines_not_relocated(void) { run_with_dwarf(4, code, unless_fixed(LINKED_AT)); }

static void rules_not_relocated(void) {
  run(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), rules(EH_FRAME, unless_fixed(LINKED_AT), FRAME)));
}

static void offsets_in_a_shared_object(void) {
  const struct function kernel = {"kernel", (uintptr_t)unless_fixed(0), SIZE};
  run(MAKE_IMAGE(ET_DYN, kernel, TEXT(code, SIZE), TRUE_RULES));
}

static void addresses_in_a_relocatable_object(void) {
  const struct function kernel = {"kernel", fixed ? 0 : (uintptr_t)code, SIZE};
  run(MAKE_IMAGE(ET_REL, kernel, TEXT(code, SIZE), TRUE_RULES));
}

static void run_described_at(const char *written) {
  const char *described = fixed ? code : written;
  run(MAKE_IMAGE(ET_REL, KERNEL, TEXT(described, SIZE), rules(EH_FRAME, described, FRAME)));
}

static void staging_buffer(void) {
  static char *buffer;
  write_kernel(buffer = malloc(SIZE));
  run_described_at(buffer);
}

static void writable_alias(void) {
  const int file = memfd_create("code", 0);
  REQUIRE(ftruncate(file, PAGE) == 0 && munmap(code, PAGE) == 0);
  char *writable = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  code = mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
  write_kernel(writable);
  run_described_at(writable);
}

static void length_in_old_dwarf(void) { run_with_dwarf(fixed ? 4 : 3, code, code); }

static void unknown_dwarf(void) { run_with_dwarf(fixed ? 4 : 9, code, code); }

static void text_without_bytes(void) {
  run(MAKE_IMAGE(ET_REL, KERNEL, {".text", fixed ? SHT_NOBITS : SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, code, 0, PAGE},
                 TRUE_RULES));
}

static void allocated_at_zero(void) {
  struct part frames = TRUE_RULES;
  frames.flags = fixed ? 0 : SHF_ALLOC;
  run(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), frames));
}

static void short_symbol(void) {
  const struct function kernel = {"kernel", 0, fixed ? SIZE : 4};
  run(MAKE_IMAGE(ET_REL, kernel, TEXT(code, SIZE), TRUE_RULES));
}

static struct entry *without_rules(void) {
  enum { ROOM = 32 };
  return MAKE_IMAGE(ET_REL, ((struct function){"kernel", 0, ROOM}), TEXT(code, ROOM));
}

static void no_rules(void) {
  if (fixed)
    PUT_CODE(code, FRAMED_CALLER);
  run(without_rules());
}

static void late_prologue(void) {
  fixed ? PUT_CODE(code, LARGER_FRAMED_CALLER) : PUT_CODE(code, NOP, LARGER_FRAMED_CALLER);
  run(without_rules());
}

static void frame_size_wrong(void) {
  run(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), rules(EH_FRAME, code, fixed ? FRAME : 16)));
}

static void frame_size_wrong_in_a_child(void) {
  struct entry *entry = add(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), rules(EH_FRAME, code, fixed ? FRAME : 16)));
  if (fork() == 0)
    ((jit_function *)code)(probe), _exit(0);
  wait(0);
  withdraw(entry);
}

static void frame_size_wrong_in_debug_frame(void) {
  run(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), rules(DEBUG_FRAME, code, fixed ? FRAME : 16)));
}

/* The rest are correct. */

static void never_called(void) { withdraw(add(without_rules())); }

static void mapped_after_registration(void) {
  REQUIRE(munmap(code, PAGE) == 0);
  const char *other = map_code();
  write_kernel((char *)other);
  code = (char *)other - (1L << 30);
  struct entry *entry = add(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), TRUE_RULES));
  map_page_at(code);
  write_kernel(code);
  REQUIRE(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
  ((jit_function *)code)(probe);
  withdraw(entry);
}

static void discarded_before_withdrawal(void) {
  char *page = map_pages(PAGE);
  struct entry *entry = add(MAKE_IMAGE(ET_REL, KERNEL, TEXT(page, SIZE), rules(EH_FRAME, page, FRAME)));
  write_kernel(page);
  REQUIRE(mprotect(page, PAGE, PROT_READ | PROT_EXEC) == 0);
  ((jit_function *)page)(probe);
  REQUIRE(mprotect(page, PAGE, PROT_NONE) == 0 && madvise(page, PAGE, MADV_DONTNEED) == 0);
  withdraw(entry);
}

/* It waits inside the function, for a look from outside. */
static void wait_in_probe(void) {
  puts("waiting");
  fflush(stdout);
  getchar();
}

static void waits_under(struct entry *entry) {
  add(entry);
  ((jit_function *)code)(wait_in_probe);
}

static void waits_with_debug_frame(void) {
  waits_under(MAKE_IMAGE(ET_REL, KERNEL, TEXT(code, SIZE), rules(DEBUG_FRAME, code, FRAME)));
}

static void waits_with_offsets(void) { waits_under(MAKE_IMAGE(ET_DYN, KERNEL, TEXT(code, SIZE), TRUE_RULES)); }

static void waits_with_a_map(void) {
  FILE *map = open_own_map();
  fprintf(map, "%lx %x from_the_map\n", (uintptr_t)code, SIZE);
  fflush(map);
  PUT_CODE(code, CHAIN_BREAKER);
  ((jit_function *)code)(wait_in_probe);
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  write_kernel(code = map_code());
  return choose(argv[1], (struct scenario[]){SCENARIO(nothing_relocated),
                                             SCENARIO(dwarf_not_relocated),
                                             SCENARIO(lines_not_relocated),
                                             SCENARIO(rules_not_relocated),
                                             SCENARIO(offsets_in_a_shared_object),
                                             SCENARIO(addresses_in_a_relocatable_object),
                                             SCENARIO(staging_buffer),
                                             SCENARIO(writable_alias),
                                             SCENARIO(length_in_old_dwarf),
                                             SCENARIO(unknown_dwarf),
                                             SCENARIO(text_without_bytes),
                                             SCENARIO(allocated_at_zero),
                                             SCENARIO(short_symbol),
                                             SCENARIO(no_rules),
                                             SCENARIO(frame_size_wrong),
                                             SCENARIO(frame_size_wrong_in_debug_frame),
                                             SCENARIO(never_called),
                                             SCENARIO(frame_size_wrong_in_a_child),
                                             SCENARIO(late_prologue),
                                             SCENARIO(discarded_before_withdrawal),
                                             SCENARIO(mapped_after_registration),
                                             SCENARIO(waits_with_debug_frame),
                                             SCENARIO(waits_with_offsets),
                                             SCENARIO(waits_with_a_map),
                                             {0}});
}
