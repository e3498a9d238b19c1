/* Usage: frames SCENARIO [fixed]. Each scenario misuses an unwind table, unless it is fixed. */

#include "toy_jit.h"

#include "toy_frames.h"

#include <pthread.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unwind.h>

void __register_frame_info(void *, void *), *__deregister_frame_info(void *);

static int fixed, depth;

/* One function, and what this process's unwinder must be given for it. */
struct module {
  char *code, *table, *handle;
};

static struct module prepare(char *code, char *table) {
  emit(code, table, 1);
  return (struct module){code, table, has_libunwind() ? table + CIE_SIZE : table};
}

static struct module load_at(char *code) {
  const struct module module = prepare(code, calloc(1, CIE_SIZE + FDE_SIZE + 4));
  __register_frame(module.handle);
  return module;
}

static struct module load(void) { return load_at(map_code()); }

static void unload(struct module module) {
  __deregister_frame(module.handle);
  free(module.table);
  munmap(module.code, PAGE);
}

static _Unwind_Reason_Code count_frame(struct _Unwind_Context *context, void *unused) {
  (void)context, (void)unused;
  return ++depth < 50 ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void unwind(void) { _Unwind_Backtrace(count_frame, 0); }

static void table_freed(void) {
  const struct module module = load();
  if (fixed)
    __deregister_frame(module.handle);
  free(module.table);
  unload(load());
}

static void table_freed_at_exit(void) {
  const struct module module = load();
  if (!fixed)
    free(module.table);
}

static void table_overwritten(void) {
  const struct module module = load();
  if (fixed)
    __deregister_frame(module.handle);
  emit(map_code(), module.table, 1);
  unwind();
}

static void code_unmapped(void) {
  const struct module module = load();
  if (fixed)
    __deregister_frame(module.handle);
  munmap(module.code, PAGE);
  unwind();
}

static void code_unmapped_just_before(void) {
  const struct module module = load();
  if (!fixed)
    munmap(module.code, PAGE);
  __deregister_frame(module.handle);
}

static void middle_function_unmapped(void) {
  char *table = map_pages(PAGE), *code = map_pages(3 * PAGE);
  emit(code, table, 3);
  for (size_t i = 0; i < 3; ++i)
    *(char **)(table + CIE_SIZE + i * FDE_SIZE + 8) = code + i * PAGE;
  __register_frame(table);
  if (fixed)
    __deregister_frame(table);
  munmap(code + PAGE, PAGE);
  unwind();
}

static void code_unmapped_by_a_raw_call(void) {
  const struct module module = load();
  if (fixed)
    __deregister_frame(module.handle);
  syscall(SYS_munmap, module.code, PAGE);
  unwind();
}

static void code_moved(void) {
  const struct module module = load();
  char *elsewhere = map_pages(PAGE);
  if (fixed)
    __deregister_frame(module.handle);
  REQUIRE(mremap(module.code, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
  unwind();
}

static void code_detached(void) {
  const int segment = shmget(IPC_PRIVATE, PAGE, 0700);
  const struct module module = load_at(shmat(segment, 0, 0));
  shmctl(segment, IPC_RMID, 0);
  if (fixed)
    __deregister_frame(module.handle);
  shmdt(module.code);
  unwind();
}

/* Code that is merely protected is still there. */
static void code_mapped_over(void) {
  const struct module module = load();
  if (fixed)
    mprotect(module.code, PAGE, PROT_NONE);
  else
    REQUIRE(mmap(module.code, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == module.code);
  unwind();
}

static void code_mapped_again_with_other_bytes(void) {
  const int file = memfd_create("code", 0);
  REQUIRE(ftruncate(file, 2 * PAGE) == 0);
  const struct module module = load_at(mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  munmap(module.code, PAGE);
  REQUIRE(mmap(module.code, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, file, fixed ? 0 : PAGE) ==
          module.code);
  fixed ? ((jit_function *)module.code)(unwind) : unwind();
}

/* A table for two functions at these places. */
static char *table_for(char *first, char *second) {
  char *table = map_pages(PAGE), *places[] = {first, second};
  emit(map_code(), table, 2);
  for (size_t i = 0; i < 2; ++i) {
    REQUIRE(mprotect(places[i] - (uintptr_t)places[i] % PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    emit(places[i], (char[CIE_SIZE + FDE_SIZE]){0}, 1);
    *(char **)(table + CIE_SIZE + i * FDE_SIZE + 8) = places[i];
  }
  return table;
}

static void second_block_freed(void) {
  char *first = malloc(FUNCTION_SIZE), *second = malloc(FUNCTION_SIZE), *table = table_for(first, second);
  __register_frame(table);
  if (fixed)
    __deregister_frame(table);
  free(second);
  unwind();
}

static void freed_then_deregistered(void) {
  const struct module module = load();
  char *volatile table = module.table;
  if (!fixed)
    free(table);
  __deregister_frame(table);
}

static void fdes_overlap(void) {
  char *code = map_code();
  __register_frame(table_for(code, code + (fixed ? FUNCTION_SIZE : 4)));
  unwind();
}

/* Each of two modules has a hot part and a cold one. */
static void tables_interleave(void) {
  char *code = map_code();
  __register_frame(table_for(code, code + (fixed ? 256 : 512)));
  __register_frame(table_for(code + (fixed ? 512 : 256), code + 768));
  for (int offset = 0; offset < 1024; offset += 256) {
    depth = 0;
    ((jit_function *)(code + offset))(unwind);
    REQUIRE(depth > 4);
  }
}

static void terminator_is_unreadable(void) {
  char *pages = map_pages(2 * PAGE);
  mprotect(pages + PAGE, PAGE, PROT_NONE);
  __register_frame(prepare(map_code(), pages + PAGE - CIE_SIZE - FDE_SIZE - 8 * fixed).handle);
}

static void address_reused(void) {
  const struct module old = load();
  if (fixed)
    __deregister_frame(old.handle);
  ((jit_function *)load_at(old.code).code)(unwind);
}

static void no_terminator(void) {
  char *table = map_pages(PAGE);
  memset(table, fixed ? 0 : 0x55, PAGE);
  __register_frame(prepare(map_code(), table).handle);
}

static void terminator_lent_by_the_next_table(void) {
  char *arena = map_pages(PAGE);
  for (int i = 0; i < 2; ++i)
    __register_frame(prepare(map_code(), arena + i * (CIE_SIZE + FDE_SIZE + 8 * fixed)).handle);
}

static void malformed(void) {
  const struct module module = prepare(map_code(), map_pages(PAGE));
  module.table[CIE_SIZE + 25] = fixed ? module.table[CIE_SIZE + 25] : 0x3f;
  __register_frame(module.handle);
}

static void never_registered(void) {
  const struct module module = load();
  __deregister_frame(fixed ? module.handle : prepare(map_code(), map_pages(PAGE)).handle);
}

static void deregistered_twice(void) {
  const struct module module = load();
  for (int i = fixed; i < 2; ++i)
    __deregister_frame(module.handle);
}

static void wrong_unit(void) {
  enum { COUNT = 40 };
  char *code = map_code(), *table = map_pages(PAGE);
  emit(code, table, COUNT);
  const int each = has_libunwind() == fixed;
  for (int i = 0; i < (each ? COUNT : 1); ++i)
    __register_frame(each ? table + CIE_SIZE + i * FDE_SIZE : table);
  ((jit_function *)code)(unwind);
  REQUIRE(!fixed || depth > 4);
}

/* The rest are correct. */

static void own_object(void) {
  static long object[16];
  const struct module module = prepare(map_code(), map_pages(PAGE));
  __register_frame_info(module.table, object);
  REQUIRE(__deregister_frame_info(module.table) == object);
}

static void from_its_first_fde(void) {
  const struct module module = prepare(map_code(), map_pages(PAGE));
  __register_frame(module.table + CIE_SIZE);
  ((jit_function *)module.code)(unwind);
  REQUIRE(depth > 4);
}

static void empty_at_first(void) {
  char *table = map_pages(PAGE);
  __register_frame(table);
  const struct module module = prepare(map_code(), table);
  for (volatile int i = 0; i < 2; ++i)
    (i == 0 ? __register_frame : __deregister_frame)(module.handle);
  munmap(table, PAGE);
  unwind();
}

static void *churn(void *unused) {
  for (int i = 0; i < 200; ++i)
    unload(load());
  return unused;
}

static void threads_and_forks(void) {
  const struct module kept = load();
  pthread_t threads[4];
  for (int i = 0; i < 4; ++i)
    pthread_create(&threads[i], 0, churn, 0);
  for (int i = 0; i < 10; ++i)
    fork() == 0 ? _exit(0) : (void)wait(0);
  for (int i = 0; i < 4; ++i)
    pthread_join(threads[i], 0);
  fork() == 0 ? unload(kept), _exit(0) : (void)wait(0);
  unload(kept);
}

int main(int argc, char **argv) {
  fixed = argc > 2;
  return choose(argv[1], (struct scenario[]){SCENARIO(table_freed),
                                             SCENARIO(table_freed_at_exit),
                                             SCENARIO(table_overwritten),
                                             SCENARIO(code_unmapped),
                                             SCENARIO(code_unmapped_just_before),
                                             SCENARIO(code_unmapped_by_a_raw_call),
                                             SCENARIO(code_moved),
                                             SCENARIO(code_detached),
                                             SCENARIO(code_mapped_over),
                                             SCENARIO(code_mapped_again_with_other_bytes),
                                             SCENARIO(second_block_freed),
                                             SCENARIO(freed_then_deregistered),
                                             SCENARIO(fdes_overlap),
                                             SCENARIO(tables_interleave),
                                             SCENARIO(terminator_is_unreadable),
                                             SCENARIO(address_reused),

                                             SCENARIO(no_terminator),
                                             SCENARIO(terminator_lent_by_the_next_table),
                                             SCENARIO(malformed),
                                             SCENARIO(never_registered),
                                             SCENARIO(deregistered_twice),
                                             SCENARIO(wrong_unit),
                                             SCENARIO(middle_function_unmapped),
                                             SCENARIO(empty_at_first),
                                             SCENARIO(own_object),
                                             SCENARIO(from_its_first_fde),
                                             SCENARIO(threads_and_forks),
                                             {0}});
}
