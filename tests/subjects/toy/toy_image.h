/* Real code, with ELF images and perf map lines that describe it. */

#pragma once

#include "toy_jit.h"

#include "toy_frames.h"

#include <time.h>

/* A section. It has no contents in the image unless it has `bytes`. */
struct part {
  const char *name;
  uint32_t type;
  uint64_t flags;
  const void *address, *bytes;
  size_t size;
};

/* The one function of an image, which is in its first part. */
struct function {
  const char *name;
  uint64_t value, size;
};

#define TEXT(at, size) {".text", SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, at, 0, size}
#define UNLOADED(name, bytes, size) {name, SHT_PROGBITS, 0, 0, bytes, size}

/* An entry, not yet listed, whose image has these parts. A part without a name ends them. */
static inline struct entry *make_image(uint16_t type, struct function function, const struct part *parts) {
  enum { SYMBOLS = 1, STRINGS, FIRST_PART };
  struct {
    Elf64_Ehdr header;
    Elf64_Shdr sections[9];
    Elf64_Sym symbols[2];
    char strings[160], data[512];
  } *image = calloc(1, sizeof *image);
  char *const start = (char *)image, *string = image->strings + 1, *data = image->data;
  image->symbols[1] = (Elf64_Sym){1, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, FIRST_PART, function.value, function.size};
  string = stpcpy(string, function.name) + 1;
  image->sections[SYMBOLS] =
      (Elf64_Shdr){string - image->strings,          SHT_SYMTAB,         .sh_offset = (char *)image->symbols - start,
                   .sh_size = sizeof image->symbols, .sh_link = STRINGS, .sh_info = 1,
                   .sh_entsize = sizeof(Elf64_Sym)};
  string = stpcpy(string, ".symtab") + 1;
  image->sections[STRINGS] = (Elf64_Shdr){string - image->strings, SHT_STRTAB, .sh_offset = image->strings - start,
                                          .sh_size = sizeof image->strings};
  string = stpcpy(string, ".strtab") + 1;
  uint16_t count = FIRST_PART;
  for (; parts->name; ++parts) {
    image->sections[count++] = (Elf64_Shdr){string - image->strings,   parts->type,  parts->flags,
                                            (uintptr_t)parts->address, data - start, parts->size,
                                            .sh_addralign = 1};
    string = stpcpy(string, parts->name) + 1;
    if (parts->bytes)
      data = mempcpy(data, parts->bytes, parts->size);
  }
  image->header = (Elf64_Ehdr){{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                               type,
                               MACHINE,
                               EV_CURRENT,
                               .e_shoff = (char *)image->sections - start,
                               .e_ehsize = sizeof(Elf64_Ehdr),
                               .e_shentsize = sizeof(Elf64_Shdr),
                               .e_shnum = count,
                               .e_shstrndx = STRINGS};
  struct entry *entry = calloc(1, sizeof *entry);
  *entry = (struct entry){.image = image, .size = sizeof *image};
  return entry;
}

#define MAKE_IMAGE(type, function, ...) make_image(type, function, (struct part[]){__VA_ARGS__, {0}})

enum table_format { EH_FRAME, RELATIVE_EH_FRAME, DEBUG_FRAME };

/* Writes a table with one FDE, and returns its size. The CIE has the rules that hold at a function's entry. */
static inline size_t write_table(char *table, enum table_format format, const void *code, uint64_t size,
                                 const void *rules, size_t length) {
  static const unsigned char plain[] = {1, 0, CIE_FACTORS, ENTRY_RULES};
  static const unsigned char relative[] = {1, 'z', 'R', 0, CIE_FACTORS, 1, 0x1b, ENTRY_RULES};
  const int is_relative = format == RELATIVE_EH_FRAME;
  const uint32_t fde_length = (4 + 16 + length + 3) & ~3U;
  memset(table, 0, CIE_SIZE + 4 + fde_length + 4);
  memcpy(table, (uint32_t[]){CIE_SIZE - 4, format == DEBUG_FRAME ? UINT32_MAX : 0}, 8);
  memcpy(table + 8, is_relative ? relative : plain, is_relative ? sizeof relative : sizeof plain);
  char *next = mempcpy(table + CIE_SIZE, (uint32_t[]){fde_length, format == DEBUG_FRAME ? 0 : CIE_SIZE + 4}, 8);
  if (is_relative)
    next = (char *)mempcpy(next, (uint32_t[]){(uintptr_t)code - (uintptr_t)next, size}, 8) + 1;
  else
    next = mempcpy(next, (uint64_t[]){(uintptr_t)code, size}, 16);
  memcpy(next, rules, length);
  return CIE_SIZE + 4 + fde_length + (format == DEBUG_FRAME ? 0 : 4);
}

/* Opens this process's perf map, and prints its path. */
static inline FILE *open_own_map(void) {
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  puts(path);
  fflush(stdout);
  return fopen(path, "w");
}

enum { SPIN_SIZE = 16 };

/* Writes a function that counts down from its argument. */
static inline void write_spin(char *code) { PUT_CODE(code, COUNTER); }

/* Runs that function for so much of this thread's time, however fast or busy the machine is. */
static inline void spin(const char *code, long milliseconds) {
  struct timespec start, now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  do {
    ((void (*)(long))code)(1000000);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < milliseconds);
}
