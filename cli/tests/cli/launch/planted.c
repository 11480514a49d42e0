// A leak, a lock holder and a sleep, each beside a smaller one and a red herring.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t held;
static void *volatile block;
static int is_done;

NAMED void leak(void) {
  for (int i = 0; i < 16384; i++) block = malloc(16 << 10);
}

NAMED void churn(void) {
  for (int i = 0; i < 65536; i++) free(block = malloc(16 << 10));
}

NAMED void nap(void) { sleep(2); }

NAMED void *wait_for_mutex(void *unused) {
  pthread_barrier_wait(&held);
  pthread_mutex_lock(&mutex);
  is_done = 1;
  pthread_cond_signal(&condition);
  pthread_mutex_unlock(&mutex);
  return unused;
}

NAMED void *wait_to_read(void *unused) {
  pthread_barrier_wait(&held);
  pthread_rwlock_rdlock(&rwlock);
  pthread_rwlock_unlock(&rwlock);
  return unused;
}

static void keep_waiting(int milliseconds) {
  pthread_barrier_wait(&held);
  usleep(milliseconds * 1000);
}

NAMED void hold_mutex(void) {
  pthread_mutex_lock(&mutex);
  keep_waiting(900);
  pthread_mutex_unlock(&mutex);
}

NAMED void hold_rwlock(void) {
  pthread_rwlock_wrlock(&rwlock);
  keep_waiting(300);
  pthread_rwlock_unlock(&rwlock);
}

NAMED void hold_until_condition(void) {
  pthread_mutex_lock(&mutex);
  keep_waiting(300);
  for (is_done = 0; !is_done;) pthread_cond_wait(&condition, &mutex);
  pthread_mutex_unlock(&mutex);
}

static void contend(void (*holder)(void), void *(*waiter)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, waiter, NULL);
  holder();
  pthread_join(thread, NULL);
}

int main(void) {
  pthread_barrier_init(&held, NULL, 2);
  leak();
  churn();
  contend(hold_mutex, wait_for_mutex);
  contend(hold_rwlock, wait_to_read);
  contend(hold_until_condition, wait_for_mutex);
  nap();
  puts("done");
}
