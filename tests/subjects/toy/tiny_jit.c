/* The JIT of docs/start.md. It compiles two queries in turn, and frees each one's code without unregistering it. */

#include "toy_jit.h"

struct query {
  char *code;
  struct entry *entry;
};

static struct query compile(const char *name) {
  char *code = map_pages(PAGE);
  PUT_CODE(code, RETURN);
  mprotect(code, PAGE, PROT_READ | PROT_EXEC);
  return (struct query){code, add(make_at(name, code))};
}

static void release(struct query query) {
  /* The entry is still listed here. */
  munmap(query.code, PAGE);
}

static void run(const char *name) {
  const struct query query = compile(name);
  ((void (*)(void))query.code)();
  release(query);
}

int main(void) {
  run("count_users");
  run("sum_orders");
}
