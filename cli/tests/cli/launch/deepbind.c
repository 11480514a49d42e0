// A host, and with -DPLUGIN its plugin, whose calls go to the C library without passing a preloaded one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#define LARGE (1 << 20)

#ifdef PLUGIN
void *by_plugin(void) { return malloc(LARGE); }
void release(void *block) { free(block); }
#else
void *freed(void) { return malloc(LARGE); }

int main(void) {
  void *plugin = dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND);
  void *(*leak)(void) = (void *(*)(void))dlsym(plugin, "by_plugin");
  void (*release)(void *) = (void (*)(void *))dlsym(plugin, "release");
  void *blocks[] = {leak(), freed(), freed()};
  release(blocks[1]), release(blocks[2]);
}
#endif
