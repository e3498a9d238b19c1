// Instantiations and inline variables that templates.2.cpp has too.

#include "templates.hpp"

int main() {
  count<int>();
  countElsewhere();
  printf("%d %d %d\n", count<int>(), count<char>(), Shared);
}
