// A C library that knows nothing of the profiler. Each probe waits for a lock exactly once.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static long now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

static struct timespec soon(void) {
  long until = now(CLOCK_REALTIME) + 100000;
  return (struct timespec){until / 1000000000, until % 1000000000};
}

#ifdef OWN_TIMEDLOCK
int pthread_mutex_timedlock(pthread_mutex_t *mutex, const struct timespec *until) { return 77; }
#endif

// Calls `pthread_mutex_timedlock` through the PLT.
int probe(void) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  struct timespec until = soon();
  pthread_mutex_lock(&mutex);
  int status = pthread_mutex_timedlock(&mutex, &until);
  pthread_mutex_unlock(&mutex);
  return status;
}

typedef int (*TimedLock)(pthread_rwlock_t *, const struct timespec *);
TimedLock volatile table[] = {pthread_rwlock_timedwrlock, pthread_rwlock_timedwrlock};

// A program that names this variable gets the only copy of it that is used.
TimedLock volatile timed_lock = pthread_rwlock_timedwrlock;

static int probe_through(TimedLock function) {
  pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
  struct timespec until = soon();
  pthread_rwlock_rdlock(&rwlock);
  int status = function(&rwlock, &until);
  pthread_rwlock_unlock(&rwlock);
  return status;
}

int probe_through_table(void) { return probe_through(table[0]); }
int probe_through_variable(void) { return probe_through(timed_lock); }

// What is in the GOT.
void *lock_address(void) { return pthread_mutex_lock; }

#ifdef PROBE_IN_CONSTRUCTOR
__attribute__((constructor)) static void construct(void) { probe(); }
#endif

// The loader answers these two according to their caller.
void *volatile answer;
void *open_beside(void) { return answer = dlopen("libbeside.so", RTLD_NOW); }
void *next_probe(void) { return answer = dlsym(RTLD_NEXT, "probe"); }

int allocate(void) {
  void *volatile block = malloc(100000);
  free(block);
  return 0;
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t held;

static void hold_on(void) { pthread_barrier_wait(&held), usleep(400000); }

// Optimized, each of these ends in a jump to the unlock.
NAMED void hold_mutex(void) { pthread_mutex_lock(&mutex), hold_on(), pthread_mutex_unlock(&mutex); }
NAMED void hold_rwlock(void) {
  pthread_rwlock_wrlock(&rwlock), hold_on(), pthread_rwlock_unlock(&rwlock);
}

NAMED void *waiter(void *lock) {
  pthread_barrier_wait(&held);
  long start = now(CLOCK_MONOTONIC);
  lock == &mutex ? pthread_mutex_lock(lock) : pthread_rwlock_rdlock(lock);
  long waited = now(CLOCK_MONOTONIC) - start;
  lock == &mutex ? pthread_mutex_unlock(lock) : pthread_rwlock_unlock(lock);
  return (void *)waited;
}

// Keeps five threads waiting, and returns the nanoseconds that they measured.
static long contend(void (*volatile hold)(void), void *lock) {
  pthread_t threads[5];
  pthread_barrier_init(&held, NULL, 6);
  for (int i = 0; i < 5; i++) pthread_create(&threads[i], NULL, waiter, lock);
  hold();
  long total = 0;
  for (int i = 0; i < 5; i++) {
    void *waited;
    pthread_join(threads[i], &waited);
    total += (long)waited;
  }
  return total;
}

long contend_for_mutex(void) { return contend(hold_mutex, &mutex); }
long contend_for_rwlock(void) { return contend(hold_rwlock, &rwlock); }

static void unlock(void *lock) { pthread_mutex_unlock(lock); }

static void *sleep_for_ever(void *condition) {
  pthread_mutex_lock(&mutex);
  pthread_cleanup_push(unlock, &mutex);
  for (;;) pthread_cond_wait(condition, &mutex);
  pthread_cleanup_pop(1);
}

// Returns zero if a thread can be cancelled in `pthread_cond_wait`.
int cancel_sleeper(void) {
  pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
  pthread_t thread;
  void *result;
  pthread_create(&thread, NULL, sleep_for_ever, &condition);
  usleep(50000);
  pthread_cancel(thread), pthread_join(thread, &result);
  return result != PTHREAD_CANCELED || pthread_mutex_trylock(&mutex);
}
