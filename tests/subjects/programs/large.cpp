// A module that is large enough for several threads to compile, with each kind of thing that ties its parts together.

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

static unsigned Calls;
static const char *const Names[] = {"even", "odd"};
static thread_local unsigned Depth = 5;
static const std::string Greeting = "constructed";

// It has the name of a function of the C library's, and does something else.
extern "C" {
static int ffs(int Value) { return Value + 1; }
unsigned aliasee(unsigned Value) { return Value ^ ++Calls; }
unsigned alias(unsigned) __attribute__((alias("aliasee")));
}

inline unsigned &shared() {
  static unsigned Value = Greeting.size();
  return Value;
}

static unsigned jump(unsigned Value) {
  static void *const Labels[] = {&&Even, &&Odd};
  goto *Labels[Value % 2];
Even:
  return Value / 2;
Odd:
  return 3 * Value + 1;
}

template <unsigned Number> [[gnu::noinline]] static unsigned step(unsigned Value) {
  static unsigned Own = Number;
  for (unsigned Round = 0; Round < Number % 3 + 1; ++Round)
    Value = Value * 31 + Own++ + ffs(static_cast<int>(Value % 64)) + Names[Value % 2][Round];
  try {
    if (Value % 7 == 0)
      throw std::runtime_error(Names[Number % 2]);
  } catch (const std::exception &Error) {
    Value += Error.what()[0] + std::string(Error.what()).size();
  }
  return alias(jump(Value)) + ++Depth + shared()++;
}

template <unsigned... Numbers> static unsigned all(std::integer_sequence<unsigned, Numbers...>) {
  unsigned Value = 1;
  for (auto *Step : {step<Numbers>...})
    Value = Step(Value);
  return Value;
}

int main() {
  const unsigned Value = all(std::make_integer_sequence<unsigned, 450>());
  std::printf("%s %u %u\n", Greeting.c_str(), Value, Calls);
}
