// A lock is taken by one function, which returns, and released by another that is called later.
// Each `by_…` function does that once, while another thread waits.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#ifdef __clang__
#define NAMED __attribute__((noinline))
#else
#define NAMED __attribute__((noipa))
#endif

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t held;
static volatile int calls, two = 2;

NAMED void fill(char *text) { text[0] = calls; }
NAMED void keep_waiting(void) { pthread_barrier_wait(&held), usleep(100000); }

NAMED void begin_small(void) { calls += !pthread_mutex_lock(&mutex); }
NAMED void begin_large(void) {
  char text[2000];
  fill(text), calls += !pthread_mutex_lock(&mutex);
}
NAMED void commit(void) { keep_waiting(), calls += !pthread_mutex_unlock(&mutex); }
NAMED void begin_or_give_up(void) {
  if (pthread_mutex_lock(&mutex)) commit();
}

static void (*volatile wary[])(void) = {begin_or_give_up, commit};
static void (*volatile small[])(void) = {begin_small, commit};
static void (*volatile large[])(void) = {begin_large, commit};

NAMED void dispatch(int step) { step ? commit() : begin_small(); }

NAMED void by_two_calls(void) { begin_large(), commit(), calls++; }
NAMED void by_two_pointers(void) { large[0](), large[1](), calls++; }
NAMED void by_one_pointer_large(void) { for (int i = 0; i < two; i++) large[i](); }
NAMED void by_one_pointer_small(void) { for (int i = 0; i < two; i++) small[i](); }
NAMED void by_one_pointer_wary(void) { for (int i = 0; i < two; i++) wary[i](); }
NAMED void by_dispatch(void) { for (int i = 0; i < two; i++) dispatch(i); }

// This holder does leave by a tail call, though it can return too.
NAMED void hold_large(void) {
  if (two != 2) return;
  {
    char text[2000];
    fill(text), pthread_mutex_lock(&mutex);
  }
  keep_waiting(), pthread_mutex_unlock(&mutex);
}
NAMED void by_tail_call(void) { hold_large(), calls++; }

static void *wait_for(void *unused) {
  pthread_barrier_wait(&held);
  pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
  return unused;
}

NAMED void contend(void (*holder)(void)) {
  pthread_t thread;
  pthread_create(&thread, NULL, wait_for, NULL);
  holder();
  pthread_join(thread, NULL);
}

int main(void) {
  pthread_barrier_init(&held, NULL, 2);
  contend(by_two_calls), contend(by_two_pointers), contend(by_dispatch), contend(by_tail_call);
  contend(by_one_pointer_large), contend(by_one_pointer_small), contend(by_one_pointer_wary);
}
