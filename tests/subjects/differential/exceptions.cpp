// Exceptions that pass destructors, come out of the C++ library, and are thrown again.

#include <cstdio>
#include <stdexcept>
#include <vector>

struct Noisy {
  int Number;
  ~Noisy() { printf("~%d\n", Number); }
};

[[gnu::noinline]] static int at(int Depth) {
  const Noisy Here{Depth};
  return Depth ? at(Depth - 1) : std::vector<int>(2).at(5);
}

int main() {
  try {
    try {
      at(2);
    } catch (const std::bad_alloc &) {
      puts("wrong");
    } catch (...) {
      puts("again");
      throw;
    }
  } catch (const std::logic_error &Error) {
    puts(Error.what());
  }
}
