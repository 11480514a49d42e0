// Runs ./plugin.so, and does to it or to itself what the argument says.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

static void *volatile kept;

static void host_private(void) { kept = malloc(32 << 20); }

int main(int count, char **words) {
    const char *fate = words[count - 1];
    char path[64] = "./plugin.so";
    if (!strcmp(fate, "memfd")) {
        int copy = memfd_create("plugin", 0);
        sendfile(copy, open(path, O_RDONLY), NULL, 1 << 24);
        unlink(path);
        sprintf(path, "/proc/self/fd/%d", copy);
    }
    void *plugin = dlopen(path, RTLD_NOW);
    if (!strcmp(fate, "unlinked")) unlink(path);
    ((void (*)(void))dlsym(plugin, "plugin_exported"))();
    dlclose(plugin);

    if (!strcmp(fate, "replaced")) rename("plugin.so", words[0]);
    host_private();
}
