// A program for other profilers to record. Each function has one known cost.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))
#ifndef SPIN
#define SPIN spin
#endif

static volatile unsigned long sink;
static void *volatile block;

KEPT void SPIN(long milliseconds) {
  struct timespec now;
  for (long end = 0;;) {
    for (int i = 0; i < 200000; i++) sink += i;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    long used = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    if (!end) end = used + milliseconds;
    if (used >= end) return;
  }
}

KEPT void *in_thread(void *unused) {
  prctl(PR_SET_NAME, "my worker 1");
  SPIN(30);
  return unused;
}

KEPT void in_child(void) { SPIN(30); }
KEPT void after_exec(void) { SPIN(30); }

KEPT void leak(void) {
  for (int i = 0; i < 500; i++) block = malloc(10000);
}

KEPT void churn(void) {
  for (int i = 0; i < 2000; i++) free(block = calloc(1, 3000));
}

// Counts down in code that only a perf map names.
KEPT void generated(void) {
#ifdef __x86_64__
  static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#else
  static const unsigned loop[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif
  char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, loop, sizeof loop);
  __builtin___clear_cache(code, code + sizeof loop);
  char path[64];
  sprintf(path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  fprintf(map, "%lx %zx count down\n", (unsigned long)code, sizeof loop);
  fclose(map);
  puts(path);
  ((void (*)(long))code)(50000000);
}

// Writes what one of tcmalloc's methods appends to a std::string.
static void save(const char *method, const char *path) {
  void *(*instance)(void) = dlsym(RTLD_DEFAULT, "_ZN15MallocExtension8instanceEv");
  struct { char *text; size_t length; char inside[16]; } string = {string.inside};
  ((void (*)(void *, void *))dlsym(RTLD_DEFAULT, method))(instance(), &string);
  FILE *file = fopen(path, "w");
  fwrite(string.text, 1, string.length, file);
  fclose(file);
}

int main(int count, char **arguments) {
  if (!strcmp(arguments[1], "family")) {
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
    if (!fork()) {
      in_child();
      execl("./second", "second", "exec", NULL);
    }
    wait(0);
  } else if (!strcmp(arguments[1], "exec")) {
    after_exec();
  } else if (!strcmp(arguments[1], "jit")) {
    generated();
  } else {
    // tcmalloc's first sample on the main thread comes after 16 MiB.
    for (int i = count > 2 ? 3 : 0; i > 0; i--) churn();
    leak();
    churn();
    if (count > 2) {
      save("_ZN15MallocExtension13GetHeapSampleEPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", "sample");
      save("_ZN15MallocExtension19GetHeapGrowthStacksEPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", "growth");
    }
  }
}
