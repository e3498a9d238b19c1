// Thread-local objects, whose destructors run when each thread ends and use one another.

#include <cstdio>
#include <pthread.h>

static thread_local int Generation = 1;

struct Noisy {
  const char *Name;
  ~Noisy() { printf("~%s %d\n", Name, Generation++); }
};

static void *touch(void *Name) {
  thread_local const Noisy First{static_cast<const char *>(Name)}, Second{"second"};
  return nullptr;
}

static const Noisy Global{"global"};

int main(int, char **Words) {
  touch(Words[1]);
  pthread_t Other{};
  pthread_create(&Other, nullptr, touch, Words[2]);
  pthread_join(Other, nullptr);
}
