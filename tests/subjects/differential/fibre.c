/* A first call from a fibre that has 8 KiB of stack. */

#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

/* The guard is a whole page on any kernel. */
enum { PAGE = 64 << 10, STACK = 8 << 10 };

static int result;

__attribute__((noinline)) int leaf(int number) { return number + 1; }
static void body(void) { result = leaf(41); }

int main(void) {
  char *guard = mmap(0, PAGE + STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(guard, PAGE, PROT_NONE);
  ucontext_t outside, fibre;
  getcontext(&fibre);
  fibre.uc_stack = (stack_t){.ss_sp = guard + PAGE, .ss_size = STACK};
  fibre.uc_link = &outside;
  makecontext(&fibre, body, 0);
  swapcontext(&outside, &fibre);
  printf("%d\n", result);
}
