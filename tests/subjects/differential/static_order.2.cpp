// The second module of static_order.cpp.

#include <cstdio>

struct Logger {
  volatile bool IsAlive = true;
  ~Logger() {
    IsAlive = false;
    puts("~Logger");
  }
};

bool isLoggerAlive() {
  static const Logger Only;
  return Only.IsAlive;
}
