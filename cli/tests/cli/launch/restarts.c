// Allocates in `freed` and in `leaked`, makes a call for which recording stops and starts anew, and
// then frees the first. The argument names the call.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))
#define CALL(name) if (strcmp(call, name) == 0)

static void *volatile blocks[4], *volatile leak;
static const char *call;

NAMED void freed(int i) { blocks[i] = malloc(1 << 20); }
NAMED void leaked(void) { leak = malloc(1 << 20); }
static void ignore(int signal) {}

static void *fail_to_exec(void *unused) { return execl("/", "root", NULL), unused; }

static void *live(void *main_thread) {
  if (main_thread) pthread_join((pthread_t)main_thread, NULL);
  for (int i = 0; i < 4; i++) {
    freed(i), leaked();
    CALL("exec") fail_to_exec(NULL);
    CALL("exec after the main thread") fail_to_exec(NULL);
    CALL("exec on two threads") {
      pthread_t other;
      pthread_create(&other, NULL, fail_to_exec, NULL);
      fail_to_exec(NULL);
      pthread_join(other, NULL);
    }
    CALL("search") for (int j = 0; j < 1000; j++) execlp("no-such-program", "none", NULL);
    CALL("setns") setns(-1, 0);
    CALL("unshare") unshare(CLONE_THREAD);
    CALL("signals") for (int number = 1; number < NSIG; number++) signal(number, ignore);
    if (i > 0) free(blocks[i - 1]);
  }
  free(blocks[3]);
  return NULL;
}

int main(int argc, char **argv) {
  call = argv[1];
  CALL("exec after the main thread") {
    pthread_t thread;
    pthread_create(&thread, NULL, live, (void *)pthread_self());
    pthread_exit(NULL);
  }
  live(NULL);
  // What is live at an `exec` that succeeds stays in the profile.
  execlp("true", "true", NULL);
}
