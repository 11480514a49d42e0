/* A plugin with its own copy of the library starts a trace. Its host closes it and returns from
 * main, and nobody stops the recorder. */
#include <dlfcn.h>

#ifdef PLUGIN
#include "check.h"

void *start(void *with_args) {
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_heap(builder, 1));
    OK(stackrec_builder_trace_file(builder, "app.pftrace"));
    OK(stackrec_builder_set(builder, STACKREC_SET_INCLUDE_ARGS, with_args != NULL));
    OK(stackrec_start(builder, &recorder));
    stackrec_heap_allocated(0x1000, 48, NULL);
    return NULL;
}
#else
#include <pthread.h>

int main(int count, char **words) {
    void *plugin = dlopen(words[1], RTLD_NOW);
    /* A thread that has called the plugin can itself keep it loaded, so that thread ends first. */
    pthread_t thread;
    void *(*start)(void *) = (void *(*)(void *))dlsym(plugin, "start");
    pthread_create(&thread, NULL, start, count > 2 ? words : NULL);
    pthread_join(thread, NULL);
    dlclose(plugin);
    return 7;
}
#endif
