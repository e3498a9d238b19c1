/* Usage: generated FILE [oracle]. Loads the functions that tests/plans/functions.rs has written to FILE, describes each
   as the file says, and calls it. As the oracle, it gives all rules to libgcc, and fails unless that unwinds by them.
 */

#include "toy_image.h"

#include <unwind.h>

enum consumer { TABLE, RELATIVE_TABLE, IMAGE, IMAGE_WITH_DEBUG_FRAME };
enum timing { WRITTEN_FIRST, WRITTEN_LATE, EXECUTABLE_ONLY_WHILE_RUNNING, LEFT_AT_EXIT };
enum mishap { NONE, STAGING_BUFFER, FAR_AWAY, SHORT_SYMBOL, NO_RULES };

struct record {
  unsigned char consumer, timing, mishap, code_size, rules_size, code[255], rules[255];
};

/* Calls `function` with `callback`, and with its own DWARF number in each callee-saved register. */
void call_with_marks(const char *function, void (*callback)(void));
extern const char after_marked_call[];
__asm__(".text\ncall_with_marks:\n"
        ".cfi_startproc\n.cfi_undefined rip\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; push %rax\n"
        "mov $3, %ebx; mov $6, %ebp; mov $12, %r12d; mov $13, %r13d; mov $14, %r14d; mov $15, %r15d\n"
        "xchg %rdi, %rsi; call *%rsi\n"
        "after_marked_call:\n"
        "pop %rax; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n"
        ".cfi_endproc");

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *depth) {
  static const int saved[] = {3, 6, 12, 13, 14, 15};
  if (++*(int *)depth < 3)
    return _URC_NO_REASON;
  REQUIRE(_Unwind_GetIP(frame) == (uintptr_t)after_marked_call);
  for (size_t i = 0; i < sizeof saved / sizeof *saved; ++i)
    REQUIRE(_Unwind_GetGR(frame, saved[i]) == (uintptr_t)saved[i]);
  return _URC_END_OF_STACK;
}

static void unwind(void) {
  int depth = 0;
  _Unwind_Backtrace(visit, &depth);
  REQUIRE(depth == 3);
}

static void nothing(void) {}

static void protect(char *code, int protection) { REQUIRE(mprotect(code, PAGE, protection) == 0); }

static void load_and_call(struct record *it, void (*callback)(void)) {
  char *code = map_pages(2 * (size_t)PAGE), *table = code + PAGE;
  const char *described = it->mishap == STAGING_BUFFER ? (char *)it->code
                          : it->mishap == FAR_AWAY     ? code - (1L << 30)
                                                       : code;
  const enum table_format formats[] = {EH_FRAME, RELATIVE_EH_FRAME, EH_FRAME, DEBUG_FRAME};
  const size_t size = write_table(table, formats[it->consumer], described, it->code_size, it->rules, it->rules_size);
  if (it->timing != WRITTEN_LATE)
    memcpy(code, it->code, it->code_size);

  struct entry *entry = 0;
  if (it->consumer < IMAGE) {
    __register_frame(table);
  } else {
    const struct function function = {"generated", 0, it->mishap == SHORT_SYMBOL ? it->code_size / 2 : it->code_size};
    const char *section = it->mishap == NO_RULES ? 0 : it->consumer == IMAGE ? ".eh_frame" : ".debug_frame";
    entry = add(MAKE_IMAGE(ET_REL, function, TEXT(described, it->code_size), UNLOADED(section, table, size)));
  }
  memcpy(code, it->code, it->code_size);
  protect(code, PROT_READ | PROT_EXEC);
  call_with_marks(code, callback);
  if (it->timing == LEFT_AT_EXIT)
    return;

  if (it->timing == EXECUTABLE_ONLY_WHILE_RUNNING)
    protect(code, PROT_READ | PROT_WRITE);
  if (entry)
    withdraw(entry), destroy(entry);
  else
    __deregister_frame(table);
  REQUIRE(munmap(code, 2 * (size_t)PAGE) == 0);
}

int main(int argc, char **argv) {
  static struct record record;
  const int is_oracle = argc > 2;
  FILE *file = fopen(argv[1], "rb");
  REQUIRE(file);
  while (fread(&record, sizeof record, 1, file) == 1) {
    if (is_oracle)
      record.consumer = TABLE;
    load_and_call(&record, is_oracle ? unwind : nothing);
  }
  return fclose(file);
}
