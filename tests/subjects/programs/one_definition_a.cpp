// With one_definition_b.cpp, it prints `counter=2 hook=2 once=1 caught=7` if the two are linked as by a static linker.

#include "one_definition.hpp"

void bump() { ++counter(); }
void fail() { throw Failure{7}; }
extern "C" int hook() { return 2; }
