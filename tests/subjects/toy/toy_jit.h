/* A small, correct JIT for the C subjects to misuse. Define TOY_LINKAGE as `static` for file-local symbols. */

#pragma once

#define _GNU_SOURCE
#include "toy_cpu.h"

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NO_ACTION, REGISTER, UNREGISTER };
enum { CODE_SIZE = 64, MADE_UP_CODE = 0x10000000 };

struct entry {
  struct entry *next, *prev;
  void *image;
  uint64_t size;
};

struct descriptor {
  uint32_t version, action;
  struct entry *relevant, *first;
};

#ifndef TOY_LINKAGE
#define TOY_LINKAGE
#endif
#ifndef TOY_STORE
#define TOY_STORE(slot, entry) (*(slot) = (entry))
#endif
#ifndef TOY_HOOK_BODY
#define TOY_HOOK_BODY
#endif

#ifdef TOY_IMPORTS
extern struct descriptor __jit_debug_descriptor;
void __jit_debug_register_code(void);
#else
TOY_LINKAGE struct descriptor __jit_debug_descriptor = {1, 0, 0, 0};
__attribute__((noinline)) TOY_LINKAGE void __jit_debug_register_code(void) {
  TOY_HOOK_BODY;
  __asm__ volatile("" ::: "memory");
}
#endif

#define LIST __jit_debug_descriptor

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(99)))

struct image {
  Elf64_Ehdr header;
  Elf64_Shdr sections[4];
  Elf64_Sym symbols[2];
  char strings[64];
};

static inline char *map_pages(size_t size) {
  char *pages = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  return pages;
}

static inline void map_page_at(char *page) {
  REQUIRE(mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == page);
}

/* Writes an ELF image that says `name` is at `code`. */
static inline void describe(struct image *image, const char *name, const void *code) {
  *image =
      (struct image){{{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                      ET_REL,
                      MACHINE,
                      EV_CURRENT,
                      .e_shoff = offsetof(struct image, sections),
                      .e_ehsize = sizeof(Elf64_Ehdr),
                      .e_shentsize = sizeof(Elf64_Shdr),
                      .e_shnum = 4,
                      .e_shstrndx = 3},
                     {{0},
                      {1, SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, (uintptr_t)code, .sh_size = CODE_SIZE},
                      {0, SHT_SYMTAB, .sh_offset = offsetof(struct image, symbols), .sh_size = sizeof image->symbols,
                       .sh_link = 3, .sh_info = 1, .sh_entsize = sizeof(Elf64_Sym)},
                      {0, SHT_STRTAB, .sh_offset = offsetof(struct image, strings), .sh_size = sizeof image->strings}},
                     {{0}, {7, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), .st_shndx = 1, .st_size = CODE_SIZE}},
                     "\0.text"};
  snprintf(image->strings + 7, sizeof image->strings - 7, "%s", name);
}

/* An entry, not yet listed, for a function at `code`. */
static inline struct entry *make_at(const char *name, const void *code) {
  struct entry *entry = calloc(1, sizeof *entry);
  entry->size = sizeof(struct image);
  entry->image = malloc(entry->size);
  describe(entry->image, name, code);
  return entry;
}

/* The same, at an address that no other function has had. Nothing runs there, so it need not be mapped unless
   the program has real code too. */
static inline struct entry *make(const char *name) {
  static uintptr_t made;
  return make_at(name, (void *)(MADE_UP_CODE + CODE_SIZE * __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED)));
}

static inline struct entry *resized(struct entry *entry, size_t code_size) {
  struct image *image = entry->image;
  image->sections[1].sh_size = image->symbols[1].st_size = code_size;
  return entry;
}

static inline void link_after(struct entry *prev, struct entry *entry) {
  struct entry **slot = prev ? &prev->next : &LIST.first;
  entry->prev = prev;
  entry->next = *slot;
  if (entry->next)
    entry->next->prev = entry;
  TOY_STORE(slot, entry);
}

static inline void unlink_entry(struct entry *entry) {
  *(entry->prev ? &entry->prev->next : &LIST.first) = entry->next;
  if (entry->next)
    entry->next->prev = entry->prev;
}

static inline void announce(uint32_t action, struct entry *entry) {
  LIST.relevant = entry;
  LIST.action = action;
  __jit_debug_register_code();
}

static inline struct entry *add(struct entry *entry) {
  link_after(0, entry);
  announce(REGISTER, entry);
  return entry;
}

static inline void withdraw(struct entry *entry) {
  unlink_entry(entry);
  announce(UNREGISTER, entry);
}

static inline void destroy(struct entry *entry) {
  free(entry->image);
  free(entry);
}

/* Registers one function and unregisters it again. */
static inline void cycle(void) {
  struct entry *entry = add(make("cycled"));
  withdraw(entry);
  destroy(entry);
}

struct scenario {
  const char *name;
  void (*run)(void);
};

/* Runs the scenario called `name`. */
static inline int choose(const char *name, const struct scenario *scenarios) {
  for (; scenarios->name; ++scenarios)
    if (strcmp(scenarios->name, name) == 0)
      return scenarios->run(), 0;
  return fprintf(stderr, "no scenario called %s\n", name), 99;
}

#define SCENARIO(name) {#name, name}
