// Each `hold_…` function keeps another thread waiting once, and ends in an unlock. Optimized, that
// is a jump, which takes the function off the stack.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#ifdef __clang__
#define NAMED __attribute__((noinline))
#else
#define NAMED __attribute__((noipa))
#endif

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, others[20];
static pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t held;
static volatile int calls;

NAMED void keep_waiting(void) {
  pthread_barrier_wait(&held);
  usleep(100000);
}

// Wrappers that have frames of their own, and one that is only a jump.
NAMED void take(void) { calls += !pthread_mutex_lock(&mutex); }
NAMED void take_twice_wrapped(void) { take(), calls++; }
NAMED void give(void) { calls += !pthread_mutex_unlock(&mutex); }
NAMED void give_by_jump(void) { pthread_mutex_unlock(&mutex); }

NAMED void hold_mutex(void) {
  pthread_mutex_lock(&mutex), keep_waiting(), pthread_mutex_unlock(&mutex);
}

NAMED void hold_after_try(void) {
  pthread_mutex_trylock(&mutex), keep_waiting(), pthread_mutex_unlock(&mutex);
}

NAMED void hold_to_read(void) {
  pthread_rwlock_rdlock(&rwlock), keep_waiting(), pthread_rwlock_unlock(&rwlock);
}

NAMED void hold_to_write(void) {
  pthread_rwlock_wrlock(&rwlock), keep_waiting(), pthread_rwlock_unlock(&rwlock);
}

NAMED void hold_in_chain(void) { pthread_mutex_lock(&mutex), keep_waiting(), give_by_jump(); }
NAMED void start_chain(void) { calls++, hold_in_chain(); }

NAMED void hold_by_wrappers(void) { take_twice_wrapped(), keep_waiting(), give(); }
NAMED void hold_without_jump(void) { take(), keep_waiting(), give_by_jump(), calls++; }

NAMED void hold_with_large_frame(void) {
  take();
  {
    char text[5000];
    calls += snprintf(text, sizeof text, "%d", calls);
  }
  keep_waiting(), pthread_mutex_unlock(&mutex);
}

NAMED void hold_around_others(void) {
  pthread_mutex_lock(&mutex);
  pthread_mutex_lock(&others[0]);
  for (int i = 1; i < 20; i++) pthread_mutex_lock(&others[i]), pthread_mutex_unlock(&others[i - 1]);
  pthread_mutex_unlock(&others[19]);
  keep_waiting(), pthread_mutex_unlock(&mutex);
}

NAMED void lock_again(void) { pthread_mutex_lock(&recursive), pthread_mutex_unlock(&recursive); }
NAMED void hold_recursively(void) {
  pthread_mutex_lock(&recursive), keep_waiting(), lock_again(), pthread_mutex_unlock(&recursive);
}

static void *wait_for(void *lock) {
  pthread_barrier_wait(&held);
  if (lock == &rwlock) pthread_rwlock_wrlock(lock), pthread_rwlock_unlock(lock);
  else pthread_mutex_lock(lock), pthread_mutex_unlock(lock);
  return NULL;
}

NAMED void contend(void (*holder)(void), void *lock) {
  pthread_t thread;
  pthread_create(&thread, NULL, wait_for, lock);
  holder();
  pthread_join(thread, NULL);
}

int main(void) {
  pthread_barrier_init(&held, NULL, 2);
  contend(hold_mutex, &mutex);
  contend(hold_after_try, &mutex);
  contend(hold_to_read, &rwlock);
  contend(hold_to_write, &rwlock);
  contend(start_chain, &mutex);
  contend(hold_by_wrappers, &mutex);
  contend(hold_without_jump, &mutex);
  contend(hold_with_large_frame, &mutex);
  contend(hold_around_others, &mutex);
  contend(hold_recursively, &recursive);
}
