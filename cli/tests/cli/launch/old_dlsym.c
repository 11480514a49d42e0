// A `dlsym` that allocates room for its error message. Optimized, it ends in a jump, so that the real
// one sees the true caller.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

void *dlsym(void *library, const char *name) {
  static void *volatile room;
  if (!room) room = calloc(1, 32);
  void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (!real) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  return real(library, name);
}
