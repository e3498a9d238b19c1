// The second module of templates.cpp.

#include "templates.hpp"

void countElsewhere() { Shared += count<int>(); }
