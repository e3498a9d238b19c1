// Usage: throws SCENARIO [fixed]. Each scenario throws through JIT code whose frame rules are absent or wrong, unless
// it is fixed. It prints "caught 42" if the handler is reached with its registers intact.

#include "toy_frames.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <string>

namespace {

bool fixed;
char *const code = map_code();
char *const table = code + 2048;

void fail() { throw 7; }

void call_and_catch(const char *function, void (*callback)()) {
  register long kept asm("rbx") = 42;
  asm volatile("" : "+r"(kept));
  try {
    reinterpret_cast<jit_function *>(const_cast<char *>(function))(callback);
  } catch (int) {
    asm volatile("" : "+r"(kept));
    std::printf("caught %ld\n", kept);
  }
}

void no_table() {
  emit(code, table, 1);
  if (fixed)
    __register_frame(has_libunwind() ? table + CIE_SIZE : table);
  call_and_catch(code, fail);
}

void stub_without_rules() {
  emit(code, table + 512, 2);
  emit(code, table, fixed ? 2 : 1);
  __register_frame(table);
  call_and_catch(code + FUNCTION_SIZE, [] { reinterpret_cast<jit_function *>(code)(fail); });
}

void handler_that_exits() {
  std::set_terminate([] { std::_Exit(1); });
  no_table();
}

void saved_register_wrong() {
  // push %rbx; xor %ebx, %ebx; push %rbx twice; call *%rdi; three pops; ret
  const unsigned char body[] = {0x53, 0x31, 0xdb, 0x53, 0x53, 0xff, 0xd7, 0x5b, 0x5b, 0x5b, 0xc3};
  const unsigned char rules[8] = {0, 0x45, 0x0e, 32, 0x83, static_cast<unsigned char>(fixed ? 2 : 3)};
  emit(code, table, 1);
  memcpy(code, body, sizeof body);
  memcpy(table + CIE_SIZE + FDE_SIZE - sizeof rules, rules, sizeof rules);
  __register_frame(table);
  call_and_catch(code, fail);
}

// Writes a table at `draft` whose FDE has a 32-bit pointer, which is relative to `base`.
void write_relative_table(char *draft, const char *base) {
  constexpr int ENCODING = 16, POINTER = CIE_SIZE + 8;
  emit(code, draft, 1);
  draft[ENCODING] = 0x1b;
  const int32_t range[] = {
      static_cast<int32_t>(reinterpret_cast<intptr_t>(code) - reinterpret_cast<intptr_t>(base + POINTER)), 11};
  memcpy(draft + POINTER, range, sizeof range);
  memmove(draft + POINTER + sizeof range, draft + POINTER + 2 * sizeof range, 8);
  memset(draft + POINTER + 2 * sizeof range, 0, 8);
}

void offset_overflows() {
  alignas(8) static char far_away[128];
  char *place = fixed ? table : far_away;
  write_relative_table(place, place);
  __register_frame(place);
  call_and_catch(code, fail);
}

void relative_table_copied() {
  write_relative_table(table, fixed ? table : table - 512);
  __register_frame(table);
  call_and_catch(code, fail);
}

// The rest abort for reasons of their own.

void no_handler() {
  emit(code, table, 1);
  __register_frame(table);
  reinterpret_cast<jit_function *>(code)(fail);
}

void stopped_by_noexcept() {
  emit(code, table, 1);
  call_and_catch(code, []() noexcept { fail(); });
}

void plain_abort() {
  emit(code, table, 1);
  call_and_catch(code, std::abort);
}

} // namespace

int main(int argc, char **argv) {
#define SCENARIO(name)                                                                                                 \
  {                                                                                                                    \
    #name, name                                                                                                        \
  }
  const std::map<std::string, void (*)()> scenarios = {SCENARIO(no_table),           SCENARIO(stub_without_rules),
                                                       SCENARIO(handler_that_exits), SCENARIO(saved_register_wrong),
                                                       SCENARIO(offset_overflows),   SCENARIO(relative_table_copied),
                                                       SCENARIO(no_handler),         SCENARIO(stopped_by_noexcept),
                                                       SCENARIO(plain_abort)};
  fixed = argc > 2;
  scenarios.at(argv[1])();
}
