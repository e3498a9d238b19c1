// Usage: throws SCENARIO [fixed]. Each scenario throws through JIT code whose frame rules are absent or wrong, unless
// it is fixed. It prints "caught 42" if the handler is reached with its registers intact.

#include "toy_frames.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <string>
#include <vector>

namespace {

bool fixed;
char *const code = map_code();
char *const table = code + 2048;

void fail() { throw 7; }

void call_and_catch(const char *function, void (*callback)()) {
  register long kept asm(KEPT_REGISTER) = 42;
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

using Bytes = std::vector<unsigned char>;

// Registers a table at `place` with one FDE, which has up to seven bytes of `rules`.
void describe(char *place, const char *start, uint64_t size, Bytes rules) {
  constexpr int RANGE = CIE_SIZE + 8, RULES = RANGE + 17;
  char unused[FUNCTION_SIZE];
  const uint64_t range[] = {reinterpret_cast<uint64_t>(start), size};
  emit(unused, place, 1);
  rules.resize(CIE_SIZE + FDE_SIZE - RULES);
  memcpy(place + RANGE, range, sizeof range);
  memcpy(place + RULES, rules.data(), rules.size());
  __register_frame(place);
}

void throw_through(const Bytes &body, const Bytes &rules) {
  put_code(code, body.data(), body.size());
  describe(table, code, body.size(), rules);
  call_and_catch(code, fail);
}

void saved_register_wrong() { throw_through({SAVING_CALLER}, fixed ? Bytes{SAVING_RULES(2)} : Bytes{SAVING_RULES(3)}); }

void empty_rules() { throw_through({ENDLESS_CALLER}, fixed ? Bytes{ENDLESS_RULES} : Bytes{}); }

void wrong_after_an_indirect_jump() { throw_through({JUMPING_CALLER}, {JUMPING_RULES(fixed)}); }

// It is correct. Two arenas are described in advance. One is used from its end on, and the other is never used.
void arenas() {
  const size_t SIZE = 256 * PAGE;
  const Bytes body = {FRAMED_CALLER}, by_frame_pointer = {FRAMED_RULES};
  char *arena = static_cast<char *>(mmap(nullptr, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  char *last_page = arena + SIZE - PAGE;
  describe(table, arena, SIZE, by_frame_pointer);
  describe(table + 512, code, 1024, by_frame_pointer);
  mprotect(last_page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
  put_code(last_page, body.data(), body.size());
  call_and_catch(last_page, fail);
}

// Writes a table at `draft` whose FDE has a 32-bit pointer, which is relative to `base`.
void write_relative_table(char *draft, const char *base) {
  constexpr int ENCODING = 16, POINTER = CIE_SIZE + 8;
  emit(code, draft, 1);
  draft[ENCODING] = 0x1b;
  const int32_t range[] = {
      static_cast<int32_t>(reinterpret_cast<intptr_t>(code) - reinterpret_cast<intptr_t>(base + POINTER)), CALLER_SIZE};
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
  const std::map<std::string, void (*)()> scenarios = {SCENARIO(no_table),
                                                       SCENARIO(stub_without_rules),
                                                       SCENARIO(handler_that_exits),
                                                       SCENARIO(saved_register_wrong),
                                                       SCENARIO(offset_overflows),
                                                       SCENARIO(relative_table_copied),
                                                       SCENARIO(no_handler),
                                                       SCENARIO(stopped_by_noexcept),
                                                       SCENARIO(plain_abort),
                                                       SCENARIO(empty_rules),
                                                       SCENARIO(wrong_after_an_indirect_jump),
                                                       SCENARIO(arenas)};
  fixed = argc > 2;
  scenarios.at(argv[1])();
}
