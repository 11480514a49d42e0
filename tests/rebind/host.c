// A C program that is linked to library.c, and profiles itself through the plugins that it is given.
// Usage: host SCENARIO PLUGIN...
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

int probe(void), probe_through_variable(void);
extern void *volatile timed_lock;
void *lock_address(void);
long contend_for_mutex(void), contend_for_rwlock(void);

static void *plugins[2];
static void (*starts[2])(void);
static void (*stops[2])(const char *);

static void stop(int plugin, int profile) {
  char path[32];
  snprintf(path, sizeof path, "%d.pb.gz", profile);
  stops[plugin](path);
}

static void probe_times(int count) {
  while (count--) assert(probe() == ETIMEDOUT);
}

// Profile N has N + 1 probes.
static void take_turns(void) {
  void *original = lock_address();
  starts[0](), starts[1](), probe_times(1);
  // The first is under the second, so it cannot leave, and must not come in again.
  void *both = lock_address();
  stop(0, 0), starts[0]();
  assert(lock_address() == both);
  probe_times(1), stop(1, 1), probe_times(2), stop(0, 2);
  assert(lock_address() == original);
  // The last to stop takes out the other's hook too.
  starts[1](), starts[0](), probe_times(4), stop(1, 3), probe_times(1), stop(0, 4);
  assert(lock_address() == original);
}

static void *start_and_stop(void *plugin) {
  for (int i = 0; i < 100; i++) {
    starts[(long)plugin](), probe_times(1), stop((long)plugin, (long)plugin);
  }
  return NULL;
}

static void race(void) {
  void *original = lock_address();
  pthread_t other;
  pthread_create(&other, NULL, start_and_stop, (void *)1);
  start_and_stop(0), pthread_join(other, NULL);
  assert(lock_address() == original);
}

static void interposed(void) {
  int *count = dlsym(RTLD_DEFAULT, "interposed_locks");
  pthread_mutex_t free_mutex = PTHREAD_MUTEX_INITIALIZER;
  starts[0](), probe_times(2);
  assert(!pthread_mutex_timedlock(&free_mutex, &(struct timespec){0}));
  stop(0, 0), probe_times(1);
  assert(*count == 4);
}

int main(int count, char **arguments) {
  for (int i = 0; i < count - 2; i++) {
    assert(plugins[i] = dlopen(arguments[i + 2], RTLD_NOW));
    starts[i] = dlsym(plugins[i], "plugin_start_contention");
    stops[i] = dlsym(plugins[i], "plugin_stop");
  }
  // Without PIE, this makes the program's PLT entry the function's address in every module.
  void *volatile taken = pthread_mutex_lock;
  assert(taken == lock_address());

  const char *scenario = arguments[1];
  if (!strcmp(scenario, "turns")) take_turns();
  if (!strcmp(scenario, "race")) race();
  if (!strcmp(scenario, "interposed")) interposed();
  if (!strcmp(scenario, "copied")) {
    void *original = timed_lock;
    starts[0](), probe_through_variable(), stop(0, 0);
    assert(timed_lock == original);
  }
  if (!strcmp(scenario, "contend")) {
    starts[0](), printf("%ld ", contend_for_mutex()), stop(0, 0);
    starts[0](), printf("%ld", contend_for_rwlock()), stop(0, 1);
  }
}
