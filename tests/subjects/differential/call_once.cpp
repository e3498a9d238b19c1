// libstdc++'s `call_once` keeps its callable in thread-local variables of its own.

#include <cstdio>
#include <mutex>
#include <thread>

static std::once_flag Flag;

int main() {
  int Calls = 0;
  const auto Attempt = [&] { std::call_once(Flag, [&] { ++Calls; }); };
  std::thread Other(Attempt);
  Attempt();
  Other.join();
  printf("%d\n", Calls);
}
