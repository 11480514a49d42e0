/* A thread with a small stack and a cancellation pending goes through a recorder's whole life. */
#include "check.h"
#include <pthread.h>

static void *profile_self(void *written) {
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    stackrec_profile *profile;
    pthread_cancel(pthread_self());
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_wall(builder, 0));
    OK(stackrec_start(builder, &recorder));
    OK(stackrec_stop(recorder, &profile));
    OK(stackrec_profile_write_pprof(profile, "cancelled.pb.gz"));
    stackrec_profile_free(profile);
    *(bool *)written = true;
    pthread_testcancel();
    return NULL;
}

int main(void) {
    bool written = false;
    void *result;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstacksize(&attributes, 512 << 10) == 0);
    CHECK(pthread_create(&thread, &attributes, profile_self, &written) == 0);
    CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && written);
    return 0;
}
