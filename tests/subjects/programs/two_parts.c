/* JIT code in several objects, for a debugger to find its way through. PART says which one this is. */

int by_name(int argument);
int by_pointer(int argument);

#if PART == 1
int (*volatile pointer)(int) = by_pointer;

int main(int argc, char **argv) {
  int total = by_name(1);
  total += pointer(argc);
  return total == 0;
}
#elif PART == 2
int by_name(int argument) { return argument + 20; }
#else
int by_pointer(int argument) {
  if (argument > 1)
    __builtin_trap();
  return argument + 300;
}
#endif
