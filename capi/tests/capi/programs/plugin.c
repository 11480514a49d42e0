/* A host closes a plugin whose kind a recorder still has. */
#include "check.h"
#include <dlfcn.h>

static stackrec_kind kind;

#ifdef PLUGIN
stackrec_recorder *start(void) {
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    OK(stackrec_kind_init(&kind, "plugin", &(stackrec_sample_type){"calls", "count"}, 1));
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_kind(builder, &kind, NULL));
    OK(stackrec_start(builder, &recorder));
    OK(stackrec_record(&kind, &(int64_t){3}, 1));
    return recorder;
}
#else
int main(int count, char **paths) {
    OK(stackrec_kind_init(&kind, "host", &(stackrec_sample_type){"host", "count"}, 1));
    CHECK(count == 2 && !dlerror());
    void *plugin = dlopen(paths[1], RTLD_NOW);
    stackrec_recorder *recorder = ((stackrec_recorder * (*)(void)) dlsym(plugin, "start"))();
    CHECK(dlclose(plugin) == 0);
    stackrec_profile *profile;
    OK(stackrec_stop(recorder, &profile));
    CHECK(total(profile, "calls") == 3);
    return 0;
}
#endif
