// Uses the loader's error message at moments when a hook may be looking for its real function.
// With -DLIBRARY it is a library that does so in its constructor. Otherwise it is a program, which
// opens and closes each library that its arguments name.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void show_error(const char *when) {
  const char *error = dlerror();
  printf("%s: %s\n", when, error ? "an error" : "none");
}

#ifdef LIBRARY
#ifdef OPERATORS
// A library with operators of its own, as one that has the C++ runtime inside it.
void *_Znwm(size_t size) { return malloc(size); }
void _ZdlPv(void *block) { free(block); }
#endif

__attribute__((constructor)) static void look_for_extras(void) {
  // The second failure frees the message of the first.
  dlsym(RTLD_DEFAULT, "one_extra");
  dlsym(RTLD_DEFAULT, "another_extra");
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  pthread_mutex_unlock(&mutex);
  free(realloc(calloc(1, 1), 100));
  signal(SIGUSR1, SIG_DFL);
#ifdef OPERATORS
  _ZdlPv(_Znwm(100));
#endif
  show_error("after the first calls");
  dlsym(RTLD_DEFAULT, "left_for_main");
}
#else
int main(int argc, char **argv) {
  show_error("in main");
  for (int i = 1; i < argc; i++) printf("%d\n", dlclose(dlopen(argv[i], RTLD_NOW)));
}
#endif
