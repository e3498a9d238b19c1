// What both modules of templates.cpp have a copy of.

#pragma once

#include <cstdio>

inline int Shared = puts("initialised once");

template <class T> int count() {
  static int Calls = 0;
  return Calls += sizeof(T);
}

void countElsewhere();
