// A plugin with allocation functions of its own, which it calls through its imports.
#include <stdlib.h>
#include <string.h>

void *volatile sink;

void leak(void) { sink = malloc(5000); }
void release(void *block) { free(block), sink = 0; }

// Each of these calls another of the family.
void *valloc(size_t size) { return sink = aligned_alloc(4096, size + 4096); }
void *calloc(size_t count, size_t size) { return memset(valloc(count * size), 0, count * size); }
void *_Znwm(size_t size) { return sink = calloc(1, size); }
void _ZdlPv(void *block) { free(block); }

// These two are `new[]` and `delete[]`, served without `malloc`.
void *_Znam(size_t size) {
  static char pool[1 << 16], *next = pool;
  return (next += size) - size;
}
void _ZdaPv(void *block) { sink = block; }

void stacked(void) {
  sink = calloc(10, 100);
  sink = _Znwm(1000), _ZdlPv(_Znwm(1000));
  sink = _Znam(1000), _ZdaPv(_Znam(1000));
  sink = 0;
}
