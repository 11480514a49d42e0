// Blocks in each way that a signal cuts short, and prints whether the time was really up. With an
// argument it goes on to do that, and otherwise to `exec` itself.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "threads.h"

#define NAMED __attribute__((noinline))
#define LASTS(milliseconds, call)                                                      \
  do {                                                                                 \
    double began = seconds();                                                          \
    errno = 0;                                                                         \
    int result = call, error = errno;                                                  \
    printf("%s: %d %d %d\n", #call, result, error, seconds() - began >= milliseconds / 1e3); \
  } while (0)

static volatile sig_atomic_t alarms;
static void count(int signal) { alarms++; }

static double seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

NAMED void nap(void) { LASTS(1000, sleep(1)); }

NAMED void block_briefly(void) {
  const struct timespec time = {0, 40000000};
  struct timeval limit = {0, 40000};
  struct epoll_event event;
  int epoll = epoll_create1(EPOLL_CLOEXEC);
  LASTS(40, usleep(40000));
  LASTS(40, nanosleep(&time, NULL));
  LASTS(40, clock_nanosleep(CLOCK_MONOTONIC, 0, &time, NULL));
  LASTS(40, poll(NULL, 0, 40));
  LASTS(40, ppoll(NULL, 0, &time, NULL));
  LASTS(39, select(0, NULL, NULL, NULL, &limit));
  LASTS(40, pselect(0, NULL, NULL, NULL, &time, NULL));
  LASTS(40, epoll_wait(epoll, &event, 1, 40));
  LASTS(40, epoll_pwait(epoll, &event, 1, 40, NULL));
}

static void cancel_timers(void) {
  int before = 0, after = 0;
  struct itimerval old = {{1, 1}, {1, 1}};
  count_threads("stackrec-record", &before);
  printf("%d ", setitimer(ITIMER_REAL, &(struct itimerval){0}, &old));
  printf("%d ", timerisset(&old.it_value) || timerisset(&old.it_interval));
  printf("%d ", setitimer(ITIMER_REAL, &(struct itimerval){.it_interval = {1, 0}}, NULL));
  printf("%u %u\n", ualarm(0, 0), alarm(0));
  count_threads("stackrec-record", &after);
  printf("restarted: %d\n", before != after);
  nap();
  printf("%d\n", setitimer(ITIMER_REAL, &(struct itimerval){.it_interval = {0, -1}}, NULL));
}

int main(int argc, char **argv) {
  setbuf(stdout, NULL);
  if (argc == 1) {
    signal(SIGALRM, SIG_DFL), alarm(0);
    nap(), block_briefly();
    // Without the library, nothing in the new program would survive an alarm.
    execlp("env", "env", "-i", "sleep", "0.1", NULL);
  }
  if (strcmp(argv[1], "handler") == 0) signal(SIGALRM, count), block_briefly();
  if (strcmp(argv[1], "alarm") == 0) ualarm(100000, 0), pause();
  if (strcmp(argv[1], "cancel") == 0) cancel_timers();
  printf("%d alarms\n", alarms);
}
