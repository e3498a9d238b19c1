/* `longjmp` out of frames that have arrays of variable length. */

#include <setjmp.h>
#include <stdio.h>

static jmp_buf landing;

static int descend(int depth) {
  volatile char room[depth + 1];
  room[depth] = (char)depth;
  if (depth == 20)
    longjmp(landing, room[depth]);
  return descend(depth + 1) + room[depth];
}

int main(void) {
  const int depth = setjmp(landing);
  return depth ? printf("%d\n", depth) : descend(0);
}
