/* Code that calls back, and unwind tables for it. A table is one CIE, some FDEs and a zero word. */

#pragma once

#include "toy_cpu.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __cplusplus
extern "C" {
#endif
void __register_frame(void *), __deregister_frame(void *);
#ifdef __cplusplus
}
#endif

enum { CIE_SIZE = 24, FDE_SIZE = 32, FUNCTION_SIZE = 16 };

typedef void jit_function(void (*)(void));

static inline int has_libunwind(void) { return dlsym(RTLD_DEFAULT, "__unw_add_dynamic_fde") != 0; }

static inline char *map_code(void) {
  return (char *)mmap(0, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Writes `count` functions that call their argument, and their table. It returns the size, less the zero word. */
static inline size_t emit(char *code, char *table, int count) {
  static const unsigned char body[] = {CALLER(16)};
  static const unsigned char cie[CIE_SIZE] = {20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, CIE_FACTORS, 1, 0, ENTRY_RULES};
  memcpy(table, cie, CIE_SIZE);
  for (int i = 0; i < count; ++i) {
    const uint32_t offset = CIE_SIZE + i * FDE_SIZE;
    const struct {
      uint32_t length, cie;
      uint64_t begin, range;
      unsigned char rules[8];
    } fde = {FDE_SIZE - 4, offset + 4, (uintptr_t)code + i * FUNCTION_SIZE, sizeof body, {0, CALLER_RULES(16, 16)}};
    put_code(code + i * FUNCTION_SIZE, body, sizeof body);
    memcpy(table + offset, &fde, FDE_SIZE);
  }
  return CIE_SIZE + count * FDE_SIZE;
}
