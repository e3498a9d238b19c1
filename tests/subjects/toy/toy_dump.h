/* A correct writer of jitdumps, for the C subjects to misuse. */

#pragma once

#include "toy_image.h"

#include <fcntl.h>
#include <stddef.h>

enum { LOAD, MOVE, LINES, CLOSE, RULES };

struct header {
  uint32_t magic, version, size, machine, padding, process;
  uint64_t time, flags;
};

struct prefix {
  uint32_t kind, size;
  uint64_t time;
};

struct load {
  struct prefix prefix;
  uint32_t process, thread;
  uint64_t vma, address, size, index;
  char rest[96];
};

struct move {
  struct prefix prefix;
  uint32_t process, thread;
  uint64_t vma, from, to, size, index;
};

struct lines {
  struct prefix prefix;
  uint64_t address, count;
  struct {
    uint64_t address;
    uint32_t line, column;
    char file[8];
  } rows[2];
};

struct rules {
  struct prefix prefix;
  uint64_t size, header_size, mapped_size;
  char data[96];
};

enum { KERNEL_SIZE = 24, RULES_HEADER_SIZE = 20 };

static inline uint64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

/* As `write_spin`, in a frame that only its rules lead out of. */
static inline char *write_kernel(char *code) {
  return put_code(code, (unsigned char[KERNEL_SIZE]){FRAMED_COUNTER}, KERNEL_SIZE);
}

static inline struct header header(void) {
  return (struct header){0x4A695444, 1, sizeof(struct header), MACHINE, 0, getpid(), now(CLOCK_MONOTONIC), 0};
}

/* In the current folder. */
static inline const char *dump_path(void) {
  static char path[32];
  snprintf(path, sizeof path, "jit-%d.dump", getpid());
  return path;
}

static inline void put_bytes(int dump, const void *bytes, size_t size) {
  REQUIRE(write(dump, bytes, size) == (ssize_t)size);
}

static inline void put(int dump, const void *record) { put_bytes(dump, record, ((const struct prefix *)record)->size); }

/* This is how perf learns of the file. */
static inline void mark(int dump) { REQUIRE(mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0) != MAP_FAILED); }

static inline int open_dump(const char *path, struct header header) {
  const int dump = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
  put_bytes(dump, &header, sizeof header);
  mark(dump);
  return dump;
}

/* Each of these four gives a record that lasts until its next call. */

static inline struct load *load(const char *name, const char *code) {
  static struct load record;
  static uint64_t index;
  const uint32_t size = offsetof(struct load, rest) + strlen(name) + 1 + KERNEL_SIZE;
  record = (struct load){{LOAD, size, now(CLOCK_MONOTONIC)},
                         getpid(),
                         gettid(),
                         (uintptr_t)code,
                         (uintptr_t)code,
                         KERNEL_SIZE,
                         index++,
                         ""};
  memcpy(stpcpy(record.rest, name) + 1, code, KERNEL_SIZE);
  return &record;
}

static inline struct move *move(const struct load *load, const char *to) {
  static struct move record;
  record = (struct move){{MOVE, sizeof record, now(CLOCK_MONOTONIC)},
                         getpid(),
                         gettid(),
                         (uintptr_t)to,
                         load->address,
                         (uintptr_t)to,
                         KERNEL_SIZE,
                         load->index};
  return &record;
}

/* The code is on line 7 of toy.src. */
static inline struct lines *lines(const char *code) {
  static struct lines record;
  const uintptr_t start = (uintptr_t)code;
  record = (struct lines){{LINES, sizeof record, now(CLOCK_MONOTONIC)},
                          start,
                          2,
                          {{start, 7, 0, "toy.src"}, {start + 15, 8, 0, "toy.src"}}};
  return &record;
}

/* An `.eh_frame` and its header, for code that starts `distance` bytes before them. */
static inline struct rules *rules(int distance) {
  static struct rules record;
  const unsigned char steps[] = {FRAMED_COUNTER_RULES};
  const int size =
      (int)write_table(record.data, RELATIVE_EH_FRAME, record.data - distance, KERNEL_SIZE, steps, sizeof steps);
  const int32_t search_table[] = {0x3b031b01, -size - 4, 1, -size - distance, CIE_SIZE - size};
  memcpy(record.data + size, search_table, RULES_HEADER_SIZE);
  record.prefix = (struct prefix){RULES, sizeof record, now(CLOCK_MONOTONIC)};
  record.size = record.mapped_size = size + RULES_HEADER_SIZE;
  record.header_size = RULES_HEADER_SIZE;
  return &record;
}
