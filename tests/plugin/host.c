// Usage: host SCENARIO PLUGIN... It writes the profile of plugin number N to N.pb.gz.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition), _exit(1)

static struct plugin {
  uint8_t (*use_thread_locals)(void);
  void (*start)(bool with_sources);
  void (*record)(int64_t count);
  void (*allocate)(void);
  void (*label)(int64_t number);
  void (*stop)(const char *path);
} plugins[64], *const first = plugins;
static int plugin_count;
static char **paths;

static __thread volatile int allocations;
static __thread volatile bool records_in_malloc;

// The C library's own calls come here too, those for dynamic TLS included.
#define COUNTED(name, parameters, arguments)                \
  void *name parameters {                                   \
    static void *(*real) parameters;                        \
    if (!real) real = dlsym(RTLD_NEXT, #name);              \
    allocations++;                                          \
    if (records_in_malloc) first->record(1);                \
    return real arguments;                                  \
  }
COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *block, size_t size), (block, size))
COUNTED(aligned_alloc, (size_t alignment, size_t size), (alignment, size))

static void load(void) {
  for (int n = 0; n < plugin_count; n++) {
    void *library = dlopen(paths[n], RTLD_NOW);
    if (!library) fprintf(stderr, "%s\n", dlerror()), _exit(1);
#define FIND(name) CHECK(plugins[n].name = dlsym(library, "plugin_" #name))
    FIND(use_thread_locals);
    FIND(start);
    FIND(record);
    FIND(allocate);
    FIND(label);
    FIND(stop);
  }
}

static void stop(int n) {
  char path[32];
  snprintf(path, sizeof path, "%d.pb.gz", n);
  plugins[n].stop(path);
}

static pthread_t spawn(void *(*body)(void *), intptr_t number) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, (void *)number) == 0);
  return thread;
}

static void join(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

void *call_each(void *unused) {
  for (int n = 0; n < plugin_count; n++) plugins[n].label(n);
  for (int n = 0; n < plugin_count; n++) {
    CHECK(plugins[n].use_thread_locals() == 0);
    plugins[n].record(n + 1);
    CHECK(plugins[n].use_thread_locals() == 1);
  }
  return unused;
}

// One recorder at a time, since forty would spend seconds on watching each other's libraries.
static void calls(void) {
  load();
  for (int n = 0; n < plugin_count; n++) {
    plugins[n].start(false);
    for (int times = 0; times < 2; times++) join(spawn(call_each, 0));
    stop(n);
  }
  exit(0);
}

static pthread_barrier_t loaded;

void on_signal(int number) { first->record(number == SIGUSR1); }

void *interrupted(void *is_older) {
  if (is_older) pthread_barrier_wait(&loaded);
  static char stacks[2][16 << 10];
  stack_t stack = {.ss_sp = stacks[!is_older], .ss_size = sizeof stacks[0]};
  CHECK(sigaltstack(&stack, NULL) == 0);
  int before = allocations;
  errno = 4242;
  raise(SIGUSR1);
  CHECK(errno == 4242);
  CHECK(allocations == before);
#ifdef __GLIBC__
  // So the count would have shown a touch of the plugin's thread-locals.
  first->use_thread_locals();
  CHECK(allocations > before);
#endif
  return NULL;
}

static void signals(void) {
  // With these gone, setting a key would allocate too.
  pthread_key_t key;
  for (int n = 0; n < 40; n++) CHECK(pthread_key_create(&key, NULL) == 0);
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
  CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
  pthread_barrier_init(&loaded, NULL, 2);
  pthread_t older = spawn(interrupted, true);
  load();
  first->start(false);
  pthread_barrier_wait(&loaded);
  join(older);
  join(spawn(interrupted, false));
}

void *allocating(void *unused) {
  int before = allocations;
  records_in_malloc = true;
  void *volatile block = malloc(1);
  records_in_malloc = false;
  CHECK(allocations == before + 1);
  free(block);
  return unused;
}

static void in_malloc(void) {
  load();
  first->start(false);
  join(spawn(allocating, 0));
}

void *spin(void *unused) {
  int before = allocations;
  struct timespec used;
  do {
    for (volatile int n = 0; n < 100000; n++) continue;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  } while (used.tv_sec == 0 && used.tv_nsec < 300000000);
  CHECK(allocations == before);
  first->allocate();
  return unused;
}

static void sources(void) {
  load();
  first->start(true);
  join(spawn(spin, 0));
}

// Only the odd threads have a label, and they end without leaving it.
void *short_lived(void *argument) {
  intptr_t number = (intptr_t)argument;
  char name[16];
  snprintf(name, sizeof name, "%d", (int)number);
  CHECK(pthread_setname_np(pthread_self(), name) == 0);
  if (number % 2) first->label(number);
  first->record(number);
  return NULL;
}

// Three at a time, so that a stack passes between odd and even threads.
static void churn(void) {
  load();
  first->start(false);
  for (int number = 1; number <= 600; number += 3) {
    pthread_t threads[3];
    for (int n = 0; n < 3; n++) threads[n] = spawn(short_lived, number + n);
    for (int n = 0; n < 3; n++) join(threads[n]);
  }
}

static void *labeled(void *number) {
  first->label((intptr_t)number);
  return NULL;
}

static void *unlabeled(void *count) {
  first->record((intptr_t)count);
  return NULL;
}

// The child goes on to write the profile.
static void forks(void) {
  load();
  first->label(7);
  join(spawn(labeled, 8));
  int status;
  pid_t child = fork();
  if (child != 0) {
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    _exit(0);
  }
  first->start(false);
  first->record(1);
  join(spawn(unlabeled, 10));
}

int main(int count, char **arguments) {
  paths = arguments + 2;
  plugin_count = count - 2;
#define SCENARIO(name) if (strcmp(arguments[1], #name) == 0) name()
  SCENARIO(calls);
  SCENARIO(signals);
  SCENARIO(in_malloc);
  SCENARIO(sources);
  SCENARIO(churn);
  SCENARIO(forks);
  stop(0);
}
