/* Preloaded into jitsan, this stands in for a kernel that is strict about writes to another process's code.
 *
 * With FORCE=never, /proc/PID/mem takes no write. With FORCE=ptrace it takes none once the thread PID has exited, as
 * under those values of proc_mem.force_override. With FORCE=nothing, PTRACE_POKEDATA is refused too. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { POKEDATA = 5 };

static int is_set_to(const char *value) { return strcmp(getenv("FORCE"), value) == 0; }

static int has_memory(int thread) {
  char path[64], target[8];
  snprintf(path, sizeof path, "/proc/%d/exe", thread);
  return readlink(path, target, sizeof target) > 0;
}

ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t at) {
  char link[64], path[64] = {0};
  int thread = 0, end = 0;
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  const int is_memory =
      readlink(link, path, sizeof path - 1) > 0 && sscanf(path, "/proc/%d/mem%n", &thread, &end) && end;
  if (is_memory && !(is_set_to("ptrace") && has_memory(thread)))
    return errno = EIO, -1;
  return syscall(SYS_pwrite64, file, bytes, size, at);
}

long ptrace(int request, pid_t thread, void *address, void *data) {
  if (request == POKEDATA && is_set_to("nothing"))
    return errno = EIO, -1;
  return ((long (*)(int, pid_t, void *, void *))dlsym(RTLD_NEXT, "ptrace"))(request, thread, address, data);
}
