// Every entry point of the allocator. Each function leaves one block, too large to escape sampling.
// As a library, with -DEARLY, it allocates before the preload library's constructor has run.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMED __attribute__((noinline))
#define LARGE (1 << 20)

#ifdef EARLY
char *early;

__attribute__((constructor)) static void allocate_early(void) {
  free(realloc(calloc(3, 5), 100));
  free(memalign(64, 64));
  early = strdup("early");
}
#else
extern char *early;
static volatile size_t too_much = SIZE_MAX;

static void check(void *block, size_t alignment) {
  assert(block && (uintptr_t)block % alignment == 0 && malloc_usable_size(block) >= LARGE);
}

NAMED void by_malloc(void) { check(malloc(LARGE), 16); }
NAMED void by_calloc(void) { check(calloc(4, LARGE / 4), 16); }
NAMED void by_realloc(void) { check(realloc(malloc(2 * LARGE), LARGE), 16); }
NAMED void by_reallocarray(void) { check(reallocarray(NULL, 4, LARGE / 4), 16); }
NAMED void by_aligned_alloc(void) { check(aligned_alloc(256, LARGE), 256); }
NAMED void by_memalign(void) { check(memalign(512, LARGE), 512); }
NAMED void by_valloc(void) { check(valloc(LARGE), 4096); }

NAMED void by_posix_memalign(void) {
  void *block;
  assert(posix_memalign(&block, 3, LARGE) == EINVAL && posix_memalign(&block, 1024, LARGE) == 0);
  check(block, 1024);
}

NAMED void by_failed_realloc(void) {
  void *block = malloc(LARGE);
  assert(!realloc(block, too_much));
}

NAMED void by_constructor(void) __attribute__((constructor));
NAMED void by_constructor(void) { check(malloc(LARGE), 16); }

static void *until_exit;
NAMED void freed_by_destructor(void) { until_exit = malloc(LARGE); }
__attribute__((destructor)) static void free_at_exit(void) { free(until_exit); }

NAMED void freed(void) {
  free(malloc(LARGE));
  assert(!realloc(malloc(LARGE), 0));
  assert(!malloc(too_much) && !calloc(too_much, 2) && !reallocarray(NULL, too_much, 2));
  errno = EDOM;
  free(NULL);
  free(malloc(0));
  assert(errno == EDOM);
}

int main(void) {
  by_malloc(), by_calloc(), by_realloc(), by_reallocarray(), by_aligned_alloc(), by_memalign();
  by_valloc(), by_posix_memalign(), by_failed_realloc(), freed_by_destructor(), freed();
  // Tells one allocator from another.
  printf("%s %zu\n", early, malloc_usable_size(early));
  free(early);
}
#endif
