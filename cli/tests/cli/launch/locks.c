// Prints what each kind of lock answers in its corner cases.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call)                                        \
  do {                                                    \
    errno = ENOTTY;                                       \
    int status = call;                                    \
    printf("%s: %d, errno %d\n", #call, status, errno);   \
  } while (0)

static const struct timespec past = {1, 0}, invalid = {1, -1};

static void init(pthread_mutex_t *mutex, int type, int robust, int protocol, int shared) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, type);
  pthread_mutexattr_setrobust(&attributes, robust);
  pthread_mutexattr_setprotocol(&attributes, protocol);
  pthread_mutexattr_setpshared(&attributes, shared);
  SHOW(pthread_mutex_init(mutex, &attributes));
}

static void *die_holding(void *mutex) { return pthread_mutex_lock(mutex), NULL; }

static void try_kind(int type, int robust, int protocol) {
  pthread_mutex_t mutex;
  init(&mutex, type, robust, protocol, PTHREAD_PROCESS_PRIVATE);
  SHOW(pthread_mutex_timedlock(&mutex, &invalid));
  if (type != PTHREAD_MUTEX_NORMAL) SHOW(pthread_mutex_lock(&mutex));
  if (type == PTHREAD_MUTEX_RECURSIVE) SHOW(pthread_mutex_unlock(&mutex));
  SHOW(pthread_mutex_unlock(&mutex));
  SHOW(pthread_mutex_clocklock(&mutex, CLOCK_PROCESS_CPUTIME_ID, &past));
  if (!robust) return;

  pthread_t thread;
  pthread_create(&thread, NULL, die_holding, &mutex);
  pthread_join(thread, NULL);
  SHOW(pthread_mutex_lock(&mutex));
  SHOW(pthread_mutex_unlock(&mutex));
  for (int i = 0; i < 2; i++) {
    SHOW(pthread_mutex_lock(&mutex));
    SHOW(pthread_mutex_timedlock(&mutex, &past));
  }
}

static void try_rwlock(void) {
  pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
  SHOW(pthread_rwlock_wrlock(&lock));
  SHOW(pthread_rwlock_wrlock(&lock));
  SHOW(pthread_rwlock_rdlock(&lock));
  SHOW(pthread_rwlock_unlock(&lock));
  SHOW(pthread_rwlock_timedrdlock(&lock, &invalid));
  SHOW(pthread_rwlock_clockrdlock(&lock, CLOCK_PROCESS_CPUTIME_ID, &past));
  SHOW(pthread_rwlock_timedwrlock(&lock, &invalid));
}

// The child holds the mutex for a while, and then unlocks it or dies.
static void wait_for_child(int dies) {
  pthread_mutex_t *mutex = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
  init(mutex, PTHREAD_MUTEX_NORMAL, dies, PTHREAD_PRIO_NONE, PTHREAD_PROCESS_SHARED);
  volatile int *is_held = (int *)(mutex + 1), *is_wanted = is_held + 1;
  if (fork() == 0) {
    pthread_mutex_lock(mutex);
    for (*is_held = 1; !*is_wanted;) usleep(1000);
    usleep(200000);
    if (!dies) pthread_mutex_unlock(mutex);
    _exit(0);
  }
  while (!*is_held) usleep(1000);
  *is_wanted = 1;
  SHOW(pthread_mutex_lock(mutex));
  SHOW(pthread_mutex_unlock(mutex));
  wait(NULL);
}

int main(int argc, char **argv) {
  alarm(60);
  if (argc > 1) return wait_for_child(0), wait_for_child(1), 0;
  int types[] = {PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_ERRORCHECK};
  for (int i = 0; i < 12; i++)
    try_kind(types[i / 4], i & 1, i & 2 ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE);
  try_rwlock();
}
