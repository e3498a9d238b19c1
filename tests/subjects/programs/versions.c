/* Two versions of one function, which a test tells apart by their lines and their parameters' names. */

#if VERSION == 1
int f(void (*first)(void)) {
  /* The call goes through a pointer, as LLVM would turn a direct one into a loop. */
  int (*volatile itself)(void (*)(void)) = f;
  first();
  return 10 + itself(first);
}
#else
int f(void (*second)(void)) {
  const int result = second ? 2 : 0;
  return result;
}
#endif
