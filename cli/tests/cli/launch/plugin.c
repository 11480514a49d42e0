// Leaves a block in its constructor, in an exported function and in a private one. Each is large
// enough to be sampled for certain.
#include <stdlib.h>

static void *volatile kept;

__attribute__((constructor)) static void plugin_constructor(void) { kept = malloc(32 << 20); }
static void plugin_private(void) { kept = malloc(32 << 20); }

void plugin_exported(void) {
    kept = malloc(32 << 20);
    plugin_private();
}
