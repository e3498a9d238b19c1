// What `own_linker.cpp` loads. It needs no symbol of any other file, unless it CATCHES.

extern "C" long guest(long (*Host)(), long Turns) {
  for (volatile long Left = Turns; Left != 0;)
    Left = Left - 1;
#ifdef CATCHES
  try {
    return Host();
  } catch (int Thrown) {
    return Thrown + 1;
  }
#else
  return Host() + 1;
#endif
}
