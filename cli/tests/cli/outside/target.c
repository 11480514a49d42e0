// Programs to sample from outside. The first argument chooses one. Each prints `ready` when it is under
// way, and then what it has measured of itself, in nanoseconds.
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000L
// A frame of its own, which no tail call removes.
#define FRAME __attribute__((noinline))
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

static long clock_time(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static long now(void) { return clock_time(CLOCK_MONOTONIC); }

static inline __attribute__((always_inline)) void burn(long time) {
  for (long end = clock_time(CLOCK_THREAD_CPUTIME_ID) + time; clock_time(CLOCK_THREAD_CPUTIME_ID) < end;)
    for (volatile int step = 0; step < 20000; step = step + 1) {}
}

#ifdef LIBRARY
FRAME void in_library(void) { for (;;) burn(MS); }
#else

static void ready(void) { puts("ready"); }
static void wait_for_line(void) { while (getchar() > '\n') {} }

static void start(void *(*body)(void *), const char *name) {
  pthread_t thread;
  pthread_create(&thread, NULL, body, NULL);
  pthread_setname_np(thread, name);
}

FRAME void hot_loop(long time) { burn(time); }

// For the linker to discard.
void never_called(void) { burn(1); }

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FRAME void *wait_for_lock(void *unused) {
  // With this, the frame can be left only by its frame pointer, which a blocked thread does not tell.
  memset(alloca(lock.__data.__lock + 32), 0, 32);
  pthread_mutex_lock(&lock);
  KEEP_FRAME();
  return unused;
}

FRAME void *read_silent_socket(void *unused) {
  int ends[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  return read(ends[0], ends, 1) ? unused : NULL;
}

static void waiters(void) {
  pthread_mutex_lock(&lock);
  for (int count = 0; count < 5; count++) start(wait_for_lock, "waiter");
  start(read_silent_socket, "reader");
  usleep(100000);
  ready();
  for (;;) hot_loop(MS);
}

FRAME void short_wait(void) { usleep(1); KEEP_FRAME(); }
FRAME void long_wait(void) { usleep(1500); KEEP_FRAME(); }

// Thousands of waits in a second, of which the few long ones take about half of the time.
static void two_waits(void) {
  long times[2] = {0};
  for (long end = now() + 2000 * MS; now() < end;) {
    int is_long = rand() % 25 == 0;
    long began = now();
    is_long ? long_wait() : short_wait();
    times[is_long] += now() - began;
  }
  printf("%ld %ld %ld\n", times[0], times[1], clock_time(CLOCK_PROCESS_CPUTIME_ID));
}

FRAME void in_kernel(long time) {
  static char buffer[1 << 20];
  int zeros = open("/dev/zero", O_RDONLY);
  for (long end = clock_time(CLOCK_THREAD_CPUTIME_ID) + time; clock_time(CLOCK_THREAD_CPUTIME_ID) < end;)
    if (read(zeros, buffer, sizeof buffer) < 0) abort();
}

FRAME void in_handler(int signal) { hot_loop(200 * MS + signal); KEEP_FRAME(); }
FRAME void raise_signal(void) { signal(SIGUSR1, in_handler), raise(SIGUSR1); KEEP_FRAME(); }

// 400 frames of this take about 400 KB.
FRAME void recurse(int depth, long time) {
  volatile char locals[1000];
  locals[0] = 0;
  depth ? recurse(depth - 1, time) : hot_loop(time);
  locals[1] = locals[0];
}

FRAME void steady_caller(void) { recurse(400, 500 * MS); KEEP_FRAME(); }
// These two take turns, with frames of one size. Only the first ever reaches `in_kernel`.
FRAME void recurse_into(int depth, void (*leaf)(long)) {
  volatile char locals[1000];
  locals[0] = 0;
  depth ? recurse_into(depth - 1, leaf) : leaf(MS + rand() % MS);
  locals[1] = locals[0];
}
FRAME void kernel_caller(void) { recurse_into(400, in_kernel); KEEP_FRAME(); }
FRAME void loop_caller(void) { recurse_into(400, hot_loop); KEEP_FRAME(); }

static void deep(void) {
  steady_caller();
  for (int turn = 0; turn < 500; turn++) rand() % 2 ? kernel_caller() : loop_caller();
}

FRAME void burst(void) { hot_loop(300000); KEEP_FRAME(); }

// Works and sleeps in turn, on the one processor that it is given. Prints its CPU time.
static void bursts(void) {
  for (long end = now() + 1500 * MS; now() < end;) burst(), usleep(200);
  printf("%ld\n", clock_time(CLOCK_PROCESS_CPUTIME_ID));
}

static volatile sig_atomic_t signals;
static void count_signal(int signal) { signals += signal > 0; }

// Counts what a tracer can disturb: calls that fail after a stop, and signals.
static void sensitive(void) {
  int poller = epoll_create1(0), failures = 0, sent = 0;
  signal(SIGRTMIN + 1, count_signal);
  ready();
  for (long end = now() + 1500 * MS; now() < end; sent++) {
    struct epoll_event event;
    raise(SIGRTMIN + 1);
    hot_loop(rand() % 50000);
    failures += epoll_wait(poller, &event, 1, sent % 4 == 0) < 0;
  }
  printf("%d calls failed, %d signals lost\n", failures, sent - signals);
}

FRAME void *brief_work(void *unused) { hot_loop(2 * MS); return unused; }
FRAME void child_work(void) { hot_loop(300 * MS); KEEP_FRAME(); }

// After a line of input: brief threads, and a child. Prints the CPU time of all that.
static void family(void) {
  ready();
  wait_for_line();
  long began = clock_time(CLOCK_PROCESS_CPUTIME_ID);
  for (int count = 0; count < 150; count++) {
    pthread_t thread;
    pthread_create(&thread, NULL, brief_work, NULL);
    pthread_join(thread, NULL);
  }
  if (fork() == 0) child_work(), _exit(0);
  struct rusage child;
  wait4(-1, NULL, 0, &child);
  long micros = child.ru_utime.tv_usec + child.ru_stime.tv_usec;
  long seconds = child.ru_utime.tv_sec + child.ru_stime.tv_sec;
  printf("%ld\n", clock_time(CLOCK_PROCESS_CPUTIME_ID) - began + seconds * 1000 * MS + micros * 1000);
  wait_for_line();
}

// After a line of input, switches some 200,000 times.
static void ping_pong(void) {
  int there[2], back[2];
  if (pipe(there) || pipe(back)) abort();
  ready();
  wait_for_line();
  long began = clock_time(CLOCK_PROCESS_CPUTIME_ID);
  int is_child = fork() == 0;
  for (int turn = 0; turn < 100000; turn++)
    if (write(is_child ? back[1] : there[1], "", 1) != 1 || read(is_child ? there[0] : back[0], &(char){0}, 1) != 1) abort();
  if (is_child) _exit(0);
  hot_loop(700 * MS);
  printf("%ld\n", clock_time(CLOCK_PROCESS_CPUTIME_ID) - began);
  wait_for_line();
}

static void library(const char *path) {
  void (*body)(void) = dlsym(dlopen(path, RTLD_NOW), "in_library");
  ready();
  body();
  KEEP_FRAME();
}

// A span in a marker file, and a function of generated code in a perf map.
static void markers(void) {
  char path[64];
  snprintf(path, sizeof path, "marker-%d.txt", getpid());
  FILE *spans = fopen(path, "w+");
  mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(spans), 0);
  void *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  fprintf(map, "%lx 10 generated\n", (long)code), fflush(map);
  long began = now();
  usleep(200000);
  long ended = now();
  fprintf(spans, "%ld %ld the nap\nno marker\n", began, ended), fflush(spans);
  printf("%ld %d\n", ended - began, getpid());
}

// LeakSanitizer takes a block for reachable if its address is still in a signal's frame, as one may be.
static void leak_a_few(void) {
  static void *volatile last;
  for (int count = 0; count < 8; count++) last = malloc(16);
  (void)last;
}

int main(int count, char **words) {
  // Where Yama allows only ancestors to trace.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  // In case the test that started this is killed.
  alarm(120);
  setvbuf(stdout, NULL, _IOLBF, 0);
  const char *name = count > 1 ? words[1] : "";
  if (!strcmp(name, "waiters")) waiters();
  if (!strcmp(name, "two-waits")) two_waits();
  if (!strcmp(name, "kernel")) in_kernel(300 * MS), raise_signal();
  if (!strcmp(name, "deep")) deep();
  if (!strcmp(name, "bursts")) bursts();
  if (!strcmp(name, "sensitive")) sensitive();
  if (!strcmp(name, "family")) family();
  if (!strcmp(name, "ping-pong")) ping_pong();
  if (!strcmp(name, "library")) library(words[2]);
  if (!strcmp(name, "markers")) markers();
  if (!strcmp(name, "burn")) leak_a_few(), hot_loop(400 * MS), puts(malloc(8 << 20) ? "burnt" : "");
  return !strcmp(name, "burn") * 3;
}
#endif
