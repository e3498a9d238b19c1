/* Constructors, destructors and handlers by priority, and a handler that adds another. */

#include <stdio.h>
#include <stdlib.h>

static void added_late(void) { puts("added late"); }
static void first_added(void) { puts("first added"); }
static void second_added(void) { puts("second added"), atexit(added_late); }

__attribute__((constructor(200))) static void later(void) { puts("constructor 200"), atexit(first_added); }
__attribute__((constructor(101))) static void earlier(void) { puts("constructor 101"); }
__attribute__((destructor(101))) static void last(void) { puts("destructor 101"); }
__attribute__((destructor)) static void plain(void) { puts("destructor"); }

int main(void) {
  atexit(second_added);
  exit(3);
}
