// Static objects die in the reverse order of their construction, also when static_order.2.cpp has some of them.

#include <cstdio>

bool isLoggerAlive();

struct User {
  User() noexcept { isLoggerAlive(); }
  ~User() { printf("~User, with a logger: %d\n", isLoggerAlive()); }
};

[[gnu::destructor]] static void late() { static const User Last; }

int main() {}
