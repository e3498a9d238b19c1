// Usage: throws COUNT. It has no JIT, and prints the nanoseconds for each of COUNT exceptions.

#include <chrono>
#include <cstdio>
#include <cstdlib>

int main(int argc, char **argv) {
  const int Count = std::atoi(argv[argc - 1]);
  const auto Start = std::chrono::steady_clock::now();
  int Caught = 0;
  while (Caught < Count) {
    try {
      throw 1;
    } catch (int One) {
      Caught += One;
    }
  }
  std::printf("%f\n",
              std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - Start).count() / Count);
}
