// A static pool's destructor joins a thread, which then calls a function for the first time.

#include <cstdio>
#include <pthread.h>
#include <semaphore.h>

static sem_t Stop;

[[gnu::noinline]] static void sayGoodbye() { puts("goodbye"); }

static void *work(void *Unused) {
  sem_wait(&Stop);
  sayGoodbye();
  return Unused;
}

struct Pool {
  pthread_t Worker{};
  Pool() noexcept {
    sem_init(&Stop, 0, 0);
    pthread_create(&Worker, nullptr, work, nullptr);
  }
  ~Pool() {
    sem_post(&Stop);
    pthread_join(Worker, nullptr);
  }
};

static Pool Threads;

int main() { puts("main"); }
