/* Describes JIT code to debuggers, the unwinder and perf.
 *
 * Any thread may call any function at any time. A pointer may be null, which gives JITSAN_INVALID_ARGUMENT unless the
 * function says otherwise. A function that fails leaves the registry as it was.
 *
 * The library also defines every function of mlir-c/ExecutionEngine.h, unless it was built without MLIR. */

#ifndef JITSAN_H
#define JITSAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum jitsan_status {
  JITSAN_OK = 0,
  JITSAN_INVALID_ARGUMENT = 1,
  /* The key's entry has already been unregistered. */
  JITSAN_STALE_KEY = 2,
  /* The key was never issued, or nothing is loaded under the address. */
  JITSAN_UNKNOWN_KEY = 3,
  /* There are 2^24 entries. */
  JITSAN_FULL = 4,
  /* The list has been overwritten, or jitsan has a bug. */
  JITSAN_INTERNAL = 5,
  /* The perf map could not be written. */
  JITSAN_IO = 6
} jitsan_status;

/* Names one registration and never any other. It is never 0. */
typedef uint64_t jitsan_key;

/* What to show debuggers: an ELF file, or data for a custom reader. It is copied. */
typedef struct jitsan_image {
  const void *data;
  size_t size;
  /* Where each section of a 64-bit ELF object was loaded, by index, with 0 for those that were not. If the image
   * already says so itself, leave these two 0. */
  const uint64_t *addresses;
  size_t address_count;
} jitsan_image;

/* Why this thread's latest failure happened, or "". The text lasts until its next failure. */
const char *jitsan_last_error(void);

/* A line holds up to the next offset, and a function's first also for the prologue before it. 0 means no line. */
typedef struct jitsan_line {
  uint32_t offset, number;
} jitsan_line;

typedef struct jitsan_function {
  const char *name;
  const void *code;
  size_t size;
  /* Leave these three 0 if it has no lines. */
  const char *file;
  const jitsan_line *lines;
  size_t line_count;
} jitsan_function;

/* Code that comes and goes together. All of it is copied. Leave 0 what you do not use. */
typedef struct jitsan_description {
  /* It tells these functions from others of the same names. */
  const char *module;
  const jitsan_function *functions;
  size_t function_count;
  /* An .eh_frame for the functions, with or without a terminator. Its relative pointers count from where it lies. */
  const void *frame_rules;
  size_t frame_rules_size;
  /* In place of the functions and the rules, an ELF object that you have loaded. You need not load its .eh_frame,
   * unless that names a symbol of another file. */
  const jitsan_image *object;
  /* Memory that holds no other description's code. Its functions share one unwind table, and a jitdump gets the frame
   * rules of those that are followed by about 100 unused bytes of it. */
  const void *arena;
  size_t arena_size;
  /* Whether to write /tmp/perf-PID.map, after which the addresses must never be used again, and jit-PID.dump. */
  bool perf_map, jitdump;
} jitsan_description;

/* Tells perf, the unwinder and debuggers of code that is in its final form. The rules must be true, and nothing else
 * may register any for this code. jitsan_unregister takes all of it back. On failure the key is set to 0. */
jitsan_status jitsan_describe(const jitsan_description *description, jitsan_key *key);

/* Tells debuggers alone. Unregister the key before you free the code. On failure it is set to 0, which names no entry.
 */
jitsan_status jitsan_register(const jitsan_image *image, jitsan_key *key);

/* The same for code that has no object file. Debuggers get its name alone. */
jitsan_status jitsan_register_function(const char *name, const void *code, size_t size, jitsan_key *key);

jitsan_status jitsan_unregister(jitsan_key key);

typedef struct jitsan_loaded {
  jitsan_key key;
  /* An earlier load under the same address that is still owed its free, or 0. */
  jitsan_key reused;
  /* How many earlier loads were unregistered because this one lies over them. Their frees are missing or late too. */
  size_t evicted;
} jitsan_loaded;

/* Registers an image under a number that you choose and may use again, as LLVM's listeners do. `loaded` may be null. */
jitsan_status jitsan_notify_object_loaded(uint64_t address, const jitsan_image *image, jitsan_loaded *loaded);

/* Retires the oldest load under that number. */
jitsan_status jitsan_notify_freeing_object(uint64_t address);

/* How many entries are registered. */
size_t jitsan_count(void);

/* Walks the list as a debugger would, and checks it. */
jitsan_status jitsan_verify(void);

/* It has no terminating NUL, so print it with "%.*s". What is not known is empty. */
typedef struct jitsan_text {
  const char *data;
  size_t size;
} jitsan_text;

typedef struct jitsan_frame {
  jitsan_text function, module, file;
  uint32_t line, column;
} jitsan_frame;

/* The frame and its text last until it returns. */
typedef void jitsan_visitor(const jitsan_frame *frame, void *data);

/* Calls `visit`, unless it is null, for each function that has been inlined at an address in JIT code, innermost first,
 * and then for the one that holds the code. It returns how many there were. Subtract 1 from a return address. */
size_t jitsan_symbolize(const void *address, jitsan_visitor *visit, void *data);

/* Reads the names and the lines of all JIT code now, and of later code as that comes, for the next function. */
void jitsan_prepare_for_signals(void);

/* As jitsan_symbolize, but it takes no lock and does not allocate, so that a signal handler may call it. It knows no
 * code until jitsan_prepare_for_signals has been called. `visit` must not register or unregister code, nor fork. */
size_t jitsan_symbolize_in_signal(const void *address, jitsan_visitor *visit, void *data);

/* How many engines mlirExecutionEngineCreate has made here. If it stays 0, the program has been linked with MLIR's
 * own. A library that was built without MLIR lacks this function. */
uint64_t jitsan_mlir_engines_created(void);

typedef struct {
  /* How hard code generation tries, from 0 to 3. Only a tiered engine runs IR passes, at this level too. */
  int level;
  /* Null means the host's CPU, and no change to its features. */
  const char *cpu, *features;
  bool tells_debuggers;
  int path_count;
  const struct MlirStringRef *paths;
} jitsan_mlir_options;

/* As mlirExecutionEngineCreate, for a module that has been translated already. `module` is an LLVMModuleRef, and is
 * only borrowed. The result is the `ptr` of an MlirExecutionEngine, or null. jitsan/execution_engine.hpp is built on
 * this. A library that was built without MLIR lacks it. */
void *jitsan_mlir_engine_from_ir(void *module, const jitsan_mlir_options *options);

/* An engine whose code starts unoptimised, and is optimised in the background once it is hot. It cannot dump its
 * object. `module` is the `ptr` of an MlirModule for the first function, and an LLVMModuleRef for the second. */
void *jitsan_mlir_tiered_engine(const void *module, const jitsan_mlir_options *options);
void *jitsan_mlir_tiered_engine_from_ir(void *module, const jitsan_mlir_options *options);

#ifdef __cplusplus
}
#endif

#endif
