// Nine robust mutexes are contended at once. They have one bucket, of eight, in the table of hooks.
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

static pthread_mutex_t mutexes[1 << 16];
static pthread_barrier_t started;

// As `LockId::bucket` in the engine.
static unsigned bucket_of(void *lock) { return (uintptr_t)lock * 0x9e3779b97f4a7c15 >> 55; }

static void *wait_for(void *mutex) {
  pthread_barrier_wait(&started);
  pthread_mutex_lock(mutex), pthread_mutex_unlock(mutex);
  return NULL;
}

int main(void) {
  enum { COUNT = 9 };
  pthread_mutex_t *chosen[COUNT], *next = mutexes;
  for (int i = 0; i < COUNT; next++) {
    if (bucket_of(next) == bucket_of(mutexes)) chosen[i++] = next;
  }
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust), pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_barrier_init(&started, NULL, 2);
  pthread_t threads[COUNT];
  for (int i = 0; i < COUNT; i++) {
    pthread_mutex_init(chosen[i], &robust), pthread_mutex_lock(chosen[i]);
    pthread_create(&threads[i], NULL, wait_for, chosen[i]);
    pthread_barrier_wait(&started);
  }
  usleep(300000);
  for (int i = 0; i < COUNT; i++) pthread_mutex_unlock(chosen[i]), pthread_join(threads[i], NULL);
}
