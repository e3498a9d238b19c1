// JIT code that leans on the C++ runtime. It tells the host what happens through `note`.

#include <cstdlib>
#include <stdexcept>

extern "C" void note(int Event);

namespace {
struct Noisy {
  int Number;
  explicit Noisy(int Number) : Number(Number) { note(Number); }
  ~Noisy() { note(-Number); }
};

Noisy Plain(3);     // NOLINT(bugprone-throwing-static-initialization)
Noisy AlsoPlain(4); // NOLINT(bugprone-throwing-static-initialization)

[[gnu::constructor(300)]] void second() { note(2); }
[[gnu::constructor(200)]] void first() { note(1); }
[[gnu::destructor(200)]] void last() { note(-1); }
[[gnu::destructor(300)]] void nextToLast() { note(-2); }

[[gnu::noinline]] void fail() {
  const Noisy Unwound(7);
  throw std::out_of_range("x");
}
} // namespace

extern "C" {
void add_handler() {
  atexit([] { note(-5); });
}

int count_per_thread() {
  static thread_local int Count = 100;
  return ++Count;
}

void touch_thread_object() { static thread_local const Noisy Object(6); }

int throw_and_catch() {
  try {
    fail();
  } catch (const std::logic_error &Error) {
    return Error.what()[0];
  }
  return 0;
}

void call_back(void (*Callback)()) {
  const Noisy Unwound(8);
  Callback();
}
}
