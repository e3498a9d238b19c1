/* Constructors, destructors and handlers by priority, a handler that adds another, and one that exits again. */

#include <stdio.h>
#include <stdlib.h>

static void added_late(void) { puts("added late"); }
static void first_added(void) { puts("first added"), exit(4); }
static void with_status(int status, void *text) { printf("%s %d\n", (char *)text, status); }
__attribute__((noinline)) static void work(void) { puts("work"); }
static void second_added(void) { puts("second added"), atexit(added_late); }

__attribute__((constructor(200))) static void later(void) { puts("constructor 200"), atexit(first_added); }
__attribute__((constructor(101))) static void earlier(void) { puts("constructor 101"); }
__attribute__((destructor(101))) static void last(void) { puts("destructor 101"); }
__attribute__((destructor)) static void plain(void) { puts("destructor"); }

int main(void) {
  atexit(second_added);
  on_exit(with_status, "on_exit");
  work();
  exit(3);
}
