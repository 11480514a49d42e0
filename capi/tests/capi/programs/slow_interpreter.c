/* An interpreter that is slower than the recorder's time limit keeps its context until its call
 * returns, and is not called again. */
#define _POSIX_C_SOURCE 200809L
#include "check.h"
#include <stdatomic.h>
#include <time.h>

static stackrec_kind queries;

static void interpret(stackrec_entry *entry, const void *payload, size_t size, void *steps) {
    CHECK(entry && !payload && size == 0);
    ++*(atomic_int *)steps;
    nanosleep(&(struct timespec){3, 0}, NULL);
    ++*(atomic_int *)steps;
}

int main(void) {
    static atomic_int steps;
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    OK(stackrec_kind_init(&queries, "queries", &(stackrec_sample_type){"rows", "count"}, 1));
    OK(stackrec_builder_new(&builder));
    stackrec_kind_options options = {.interpreter = interpret, .context = &steps};
    OK(stackrec_builder_add_kind(builder, &queries, &options));
    OK(stackrec_start(builder, &recorder));
    for (int64_t rows = 1; rows <= 3; rows++) OK(stackrec_record(&queries, &rows, 1));
    OK(stackrec_stop(recorder, NULL));
    int at_stop = steps;
    nanosleep(&(struct timespec){0, 100000000}, NULL);
    CHECK(at_stop > 0 && at_stop % 2 == 0 && steps == at_stop);
    return 0;
}
