// Two robust mutexes that have one place in the table of hooks are contended at once.
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

static pthread_mutex_t mutexes[1 << 16];
static pthread_barrier_t started;

// As `place_of` in the preloaded library.
static unsigned place_of(void *lock) { return (uintptr_t)lock * 0x9e3779b97f4a7c15 >> 52; }

static void *wait_for(void *mutex) {
  pthread_barrier_wait(&started);
  pthread_mutex_lock(mutex), pthread_mutex_unlock(mutex);
  return NULL;
}

int main(void) {
  pthread_mutex_t *pair[] = {mutexes, mutexes + 1};
  while (place_of(pair[0]) != place_of(pair[1])) pair[1]++;
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust), pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_barrier_init(&started, NULL, 2);
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) {
    pthread_mutex_init(pair[i], &robust), pthread_mutex_lock(pair[i]);
    pthread_create(&threads[i], NULL, wait_for, pair[i]);
    pthread_barrier_wait(&started);
  }
  usleep(300000);
  for (int i = 0; i < 2; i++) pthread_mutex_unlock(pair[i]), pthread_join(threads[i], NULL);
}
