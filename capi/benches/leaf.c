/* The C side of the benchmark. It is built once for each library, with NAME as a prefix. */
#include <stack_recorder.h>

#include <assert.h>

#define JOIN(a, b) a##b
#define NAMED(prefix, name) JOIN(prefix, name)

static stackrec_kind plain, off;
static stackrec_recorder *recorder;

void NAMED(NAME, _start)(void) {
    const stackrec_sample_type types[] = {{"events", "count"}, {"size", "bytes"}};
    stackrec_builder *builder;
    assert(stackrec_kind_init(&plain, "plain", types, 2) == STACKREC_OK);
    assert(stackrec_builder_new(&builder) == STACKREC_OK);
    assert(stackrec_builder_add_kind(builder, &plain, NULL) == STACKREC_OK);
    assert(stackrec_builder_set(builder, STACKREC_SET_SYMBOLIZE, 0) == STACKREC_OK);
    assert(stackrec_start(builder, &recorder) == STACKREC_OK);
}

void NAMED(NAME, _record)(void) { stackrec_record(&plain, (int64_t[]){1, 64}, 2); }

void NAMED(NAME, _record_while_off)(size_t count) {
    for (size_t size = 0; size < count; size++) stackrec_record(&off, (int64_t[]){1, size}, 2);
}

/* Gives the number of records, or -1 if any fell short. */
int64_t NAMED(NAME, _stop)(void) {
    stackrec_profile *profile;
    const char *warnings;
    int64_t events;
    assert(stackrec_stop(recorder, &profile) == STACKREC_OK);
    assert(stackrec_profile_total(profile, "events", &events) == STACKREC_OK);
    assert(stackrec_profile_warnings(profile, &warnings) == STACKREC_OK);
    if (*warnings) events = -1;
    stackrec_profile_free(profile);
    return events;
}
