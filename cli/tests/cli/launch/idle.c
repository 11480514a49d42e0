// Starts 100 threads that sleep. Prints the bytes in the folder of traces after one second and after
// three, and the nanoseconds that each thread has slept for. Then it is killed.
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 100 };
static pthread_barrier_t started;

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void doze(void) {
  for (;;) pause();
}

static void *sleeper(void *unused) {
  pthread_setname_np(pthread_self(), "sleeper");
  pthread_barrier_wait(&started);
  doze();
  return unused;
}

static long folder_bytes(void) {
  long bytes = 0;
  DIR *folder = opendir(strrchr(getenv("STACKREC_RECORD"), ':') + 1);
  struct stat file;
  for (struct dirent *entry; (entry = readdir(folder));)
    if (fstatat(dirfd(folder), entry->d_name, &file, 0) == 0) bytes += file.st_size;
  closedir(folder);
  return bytes;
}

int main(void) {
  pthread_barrier_init(&started, NULL, THREADS + 1);
  pthread_t thread;
  for (int count = 0; count < THREADS; count++) pthread_create(&thread, NULL, sleeper, NULL);
  pthread_barrier_wait(&started);
  long began = now();
  sleep(1);
  long first = folder_bytes();
  sleep(2);
  printf("%ld %ld %ld\n", first, folder_bytes(), now() - began);
  fflush(stdout);
  raise(SIGKILL);
}
