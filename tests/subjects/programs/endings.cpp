// Usage: endings return|exit|throw|pthread_exit. A C++ program for `jitsan run` and a native build to agree on.

#include <iostream>
#include <mutex>
#include <pthread.h>
#include <stdexcept>
#include <string>

namespace {
struct Noisy {
  const char *Name;
  ~Noisy() { std::cout << Name << '\n'; }
};

// The library flushes this after every destructor of ours has run.
struct Forwarding : std::streambuf {
  int overflow(int Letter) override { return putchar(Letter); }
  int sync() override { return fflush(stdout); }
};

const Noisy Global{"global"};
thread_local const Noisy PerThread{"thread-local"};
} // namespace

int main(int, char **argv) {
  std::cout.rdbuf(new Forwarding);
  std::once_flag Once;
  std::call_once(Once, [] { std::cout << PerThread.Name << " is in use" << std::endl; }); // NOLINT(performance-*)
  const std::string Ending = argv[1];
  if (Ending == "exit")
    exit(4);
  if (Ending == "throw")
    throw std::runtime_error("boom");
  if (Ending == "pthread_exit")
    pthread_exit(nullptr);
  return 3;
}
