// An exception that is on its way to a handler while a loop of destructors runs.

#include <cstdio>

namespace {

struct First {};
struct Second {};
struct Third {};

volatile int Destroyed;

struct Counted {
  ~Counted() { Destroyed = Destroyed + 1; }
};

[[gnu::noinline]] void raise(int Which) {
  if (Which == 1)
    throw First();
  if (Which == 2)
    throw Second();
}

[[gnu::noinline]] int handlerOf(int Which) {
  try {
    raise(-Which);
  } catch (Third &) {
    return -1;
  }
  try {
    const Counted Many[50];
    raise(Which);
  } catch (First &) {
    return 1;
  } catch (Second &) {
    return 2;
  } catch (Third &) {
    return 3;
  }
  return 0;
}

} // namespace

int main(int Count, char **) { std::printf("handler %d\n", handlerOf(Count - 2)); }
