/* A plugin records in its constructor, which runs under the loader's lock. */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <unistd.h>

#ifdef PLUGIN
#include "check.h"

__attribute__((constructor)) static void record_while_loading(void) {
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    stackrec_profile *profile;
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_wall(builder, 0));
    OK(stackrec_start(builder, &recorder));
    usleep(50000);
    OK(stackrec_stop(recorder, &profile));
    CHECK(total(profile, "wall") >= 50000000);
}
#else
int main(int count, char **paths) {
    alarm(60);
    return count != 2 || !dlopen(paths[1], RTLD_NOW);
}
#endif
