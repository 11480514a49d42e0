/* Each mistake gets its status, and costs nothing that was recorded. */
#define _XOPEN_SOURCE 700
#include "check.h"
#include <sys/wait.h>
#include <unistd.h>

static stackrec_kind kind, undeclared;

int main(void) {
    const stackrec_sample_type types[] = {{"a", "count"}, {"b", "count"}}, nameless = {NULL, "count"};
    const int64_t values[] = {1, 2, 3};
    CHECK(strcmp(stackrec_last_error(), "") == 0);
    CHECK(strstr(stackrec_status_message(STACKREC_ERROR_VALUE_COUNT), "number of values"));
    CHECK(strstr(stackrec_status_message(-1), "not a status"));

    SAYS(NULL, "kind is null", stackrec_kind_init(NULL, "k", types, 2));
    SAYS(NULL, "name is null", stackrec_kind_init(&kind, NULL, types, 2));
    SAYS(NULL, "types is null", stackrec_kind_init(&kind, "k", NULL, 2));
    SAYS(NULL, "name is null", stackrec_kind_init(&kind, "k", &nameless, 1));
    SAYS(INVALID, "UTF-8", stackrec_kind_init(&kind, "\xff", types, 2));
    SAYS(VALUE_COUNT, "1 to 8", stackrec_kind_init(&kind, "k", types, 0));
    SAYS(VALUE_COUNT, "1 to 8", stackrec_kind_init(&kind, "k", types, STACKREC_MAX_VALUES + 1));
    OK(stackrec_kind_init(&kind, "k", types, 2));
    OK(stackrec_kind_init(&kind, "k", types, 2));
    SAYS(INVALID, "already", stackrec_kind_init(&kind, "other", types, 2));

    stackrec_builder *builder;
    stackrec_recorder *recorder = (void *)&kind;
    stackrec_profile *profile;
    FAILS(NULL, stackrec_builder_new(NULL));
    FAILS(NULL, stackrec_start(NULL, &recorder));
    CHECK(!recorder);
    OK(stackrec_builder_new(&builder));
    SAYS(FAILED, "no kinds", stackrec_start(builder, &recorder));
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_heap_by_probability(builder, 2));
    SAYS(FAILED, "probability", stackrec_start(builder, &recorder));
    CHECK(stackrec_heap_gate == 0);

    OK(stackrec_builder_new(&builder));
    SAYS(UNSUPPORTED, "stackrec_setting", stackrec_builder_set(builder, 99, 1));
    SAYS(INVALID, "stackrec_kind_init", stackrec_builder_add_kind(builder, &undeclared, NULL));
    SAYS(INVALID, "not both", stackrec_builder_add_kind(builder, &kind, &(stackrec_kind_options){.probability = .5, .mean = 2}));
    SAYS(UNSUPPORTED, "zeros", stackrec_builder_add_kind(builder, &kind, &(stackrec_kind_options){.reserved[6] = 1}));
    FAILS(NULL, stackrec_builder_add_kind(builder, NULL, NULL));
    FAILS(NULL, stackrec_builder_trace_file(builder, NULL));
    OK(stackrec_builder_add_kind(builder, &kind, NULL));
    OK(stackrec_start(builder, &recorder));

    stackrec_timer timer;
    stackrec_label labels[STACKREC_MAX_EVENT_LABELS + 1];
    for (size_t i = 0; i <= STACKREC_MAX_EVENT_LABELS; i++) labels[i] = (stackrec_label){"k", "v", 0};
    OK(stackrec_record(&kind, values, 2));
    OK(stackrec_record(&undeclared, values, 2));
    OK(stackrec_record_event(&kind, values, 2, &(stackrec_event){.labels = labels, .label_count = STACKREC_MAX_EVENT_LABELS}));
    FAILS(INVALID, stackrec_record_event(&kind, values, 2, &(stackrec_event){.labels = labels, .label_count = STACKREC_MAX_EVENT_LABELS + 1}));
    FAILS(INVALID, stackrec_record_slow(&undeclared, values, 2));
    FAILS(NULL, stackrec_record(NULL, values, 2));
    FAILS(NULL, stackrec_record(&kind, NULL, 2));
    FAILS(NULL, stackrec_record_event(&kind, values, 2, &(stackrec_event){.payload_size = 1}));
    FAILS(NULL, stackrec_record_event(&kind, values, 2, NULL));
    FAILS(UNSUPPORTED, stackrec_record_event(&kind, values, 2, &(stackrec_event){.reserved[2] = 1}));
    FAILS(VALUE_COUNT, stackrec_record(&kind, values, 1));
    FAILS(VALUE_COUNT, stackrec_record(&kind, values, 3));
    FAILS(VALUE_COUNT, stackrec_hold(&kind, 1, values, SIZE_MAX));
    FAILS(VALUE_COUNT, stackrec_timer_start(&kind, values, 1, &timer));
    OK(stackrec_timer_stop(&timer));

    /* A forked child cannot read its parent's recorder, and its own has nothing of the parent's. */
    if (fork() == 0) {
        SAYS(FAILED, "parent", stackrec_stop(recorder, &profile));
        OK(stackrec_builder_new(&builder));
        OK(stackrec_builder_add_kind(builder, &kind, NULL));
        OK(stackrec_start(builder, &recorder));
        OK(stackrec_record(&kind, values + 1, 2));
        OK(stackrec_stop(recorder, &profile));
        _exit(total(profile, "a") == 2 && total(profile, "b") == 3 ? 0 : 1);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);

    int64_t sum;
    OK(stackrec_stop(recorder, &profile));
    CHECK(total(profile, "a") == 2 && total(profile, "b") == 4);
    SAYS(INVALID, "nothing", stackrec_profile_total(profile, "nothing", &sum));
    SAYS(FAILED, "missing", stackrec_profile_write_pprof(profile, "missing/a.pb.gz"));
    stackrec_profile_free(profile);
    return 0;
}
