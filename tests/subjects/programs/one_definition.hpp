// What one_definition_a.cpp and one_definition_b.cpp both define.

#pragma once

inline int &counter() {
  static int Count;
  return Count;
}

inline int Runs;
inline const int Once = ++Runs;

struct Failure {
  int Code;
};

__attribute__((visibility("hidden"))) void bump();
void fail();
