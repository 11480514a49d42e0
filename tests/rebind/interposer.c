// Counts the calls that pass through it, as a preloaded tool would.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

int interposed_locks;

int pthread_mutex_timedlock(pthread_mutex_t *mutex, const struct timespec *until) {
  int (*next)(pthread_mutex_t *, const struct timespec *) = dlsym(RTLD_NEXT, __func__);
  interposed_locks++;
  return next(mutex, until);
}
