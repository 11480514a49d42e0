/* Uses every part of the API with known values, and writes tour.pb.gz and tour.pftrace. */
#define _XOPEN_SOURCE 700
#include "check.h"
#include <time.h>

static stackrec_kind writes, files, syncs, queries, reads;
static const int64_t one = 1;

/* Each call is in tail position. */
#define LEAF __attribute__((noinline)) void
LEAF in_record(const int64_t *values) { stackrec_record(&writes, values, 2); }
LEAF in_event(const stackrec_event *event) { stackrec_record_event(&queries, &one, 1, event); }
LEAF in_hold(uint64_t key) { stackrec_hold(&files, key, &one, 1); }
LEAF in_timer(const int64_t *values, stackrec_timer *timer) { stackrec_timer_start(&syncs, values, 2, timer); }
LEAF in_allocator(uintptr_t address, const char *type) { stackrec_heap_allocated(address, 48, type); }
LEAF in_waiter(stackrec_lock_hook *hook, stackrec_lock_wait *wait) { stackrec_lock_wait_begin(hook, "door", wait); }
LEAF in_holder(stackrec_lock_release *release) { stackrec_lock_release_end(release); }

static void interpret(stackrec_entry *entry, const void *payload, size_t size, void *calls) {
    int64_t value;
    ++*(int *)calls;
    if (size == 0) {
        OK(stackrec_entry_discard(entry));
        return;
    }
    OK(stackrec_entry_value(entry, 0, &value));
    OK(stackrec_entry_set_value(entry, 0, value * 7));
    OK(stackrec_entry_push_frame(entry, payload));
    OK(stackrec_entry_set_label(entry, &(stackrec_label){"length", NULL, size}));
    SAYS(VALUE_COUNT, "no value 1", stackrec_entry_set_value(entry, 1, 0));
}

static void nap(void) { nanosleep(&(struct timespec){0, 20000000}, NULL); }

int main(void) {
    typedef stackrec_sample_type types[];
    OK(stackrec_kind_init(&writes, "writes", (types){{"writes", "count"}, {"written", "bytes"}}, 2));
    OK(stackrec_kind_init(&files, "files", (types){{"open", "count"}}, 1));
    OK(stackrec_kind_init(&syncs, "syncs", (types){{"syncs", "count"}, {"syncing", "nanoseconds"}}, 2));
    OK(stackrec_kind_init(&queries, "queries", (types){{"rows", "rows"}}, 1));
    OK(stackrec_kind_init(&reads, "reads", (types){{"read", "bytes"}}, 1));
    in_record((int64_t[]){100, 100});
    CHECK(!stackrec_is_enabled(&writes) && stackrec_heap_gate == 0);

    int calls = 0;
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_kind(builder, &writes, NULL));
    OK(stackrec_builder_add_kind(builder, &files, NULL));
    OK(stackrec_builder_add_kind(builder, &syncs, NULL));
    OK(stackrec_builder_add_kind(builder, &queries, &(stackrec_kind_options){.interpreter = interpret, .context = &calls}));
    OK(stackrec_builder_add_kind(builder, &reads, &(stackrec_kind_options){.mean = 100}));
    OK(stackrec_builder_add_heap(builder, 1));
    OK(stackrec_builder_add_contention(builder, 1));
    OK(stackrec_builder_add_wall(builder, 0));
    OK(stackrec_builder_add_cpu(builder, 2000000));
    OK(stackrec_builder_add_threads(builder));
    OK(stackrec_builder_add_latency(builder));
    OK(stackrec_builder_set(builder, STACKREC_SET_RAW_SAMPLES, 100000));
    OK(stackrec_builder_set(builder, STACKREC_SET_THREAD_LABELS, 1));
    OK(stackrec_builder_trace_file(builder, "tour.pftrace"));
    OK(stackrec_start(builder, &recorder));
    CHECK(stackrec_is_enabled(&writes));

    stackrec_labels *labels;
    stackrec_label_scope scope;
    OK(stackrec_labels_new((stackrec_label[]){{"tenant", "acme", 0}, {"shard", NULL, 7}}, 2, &labels));
    OK(stackrec_labels_enter(labels, &scope));
    stackrec_labels_free(labels);
    in_record((int64_t[]){1, 4096});
    OK(stackrec_labels_leave(&scope));
    OK(stackrec_labels_leave(&scope));

    stackrec_operation operation;
    FAILS(NULL, stackrec_operation_begin(NULL, NULL, &operation));
    OK(stackrec_operation_end(&operation));
    OK(stackrec_operation_begin("save", "A-17", &operation));
    in_record((int64_t[]){1, 4});
    OK(stackrec_operation_end(&operation));
    OK(stackrec_operation_end(&operation));

    in_event(&(stackrec_event){&(stackrec_label){"table", "users", 0}, 1, .payload = "SELECT 1", 9});
    in_event(&(stackrec_event){0});
    for (int i = 0; i < 100000; i++) OK(stackrec_record(&reads, &one, 1));
    in_hold(3), in_hold(4);
    OK(stackrec_release(&files, 3));
    in_allocator(0x1000, "Node\xff"), in_allocator(0x2000, NULL);
    stackrec_heap_moved(0x2000, 0x3000);
    stackrec_heap_freed(0x3000);

    stackrec_timer timer;
    stackrec_lock_hook hook = {0};
    stackrec_lock_wait wait;
    stackrec_lock_release release;
    in_timer((int64_t[]){1, 0}, &timer);
    in_waiter(&hook, &wait);
    nap();
    OK(stackrec_lock_wait_end(&wait, false));
    OK(stackrec_lock_release_begin(&hook, "door", &release));
    in_holder(&release);

    stackrec_profile *profile;
    OK(stackrec_snapshot(recorder, &profile));
    CHECK(total(profile, "syncing") >= 20000000);
    stackrec_profile_free(profile);
    OK(stackrec_timer_stop(&timer));
    OK(stackrec_timer_stop(&timer));
    OK(stackrec_stop(recorder, &profile));
    CHECK(!stackrec_is_enabled(&writes) && stackrec_heap_gate == 0 && calls == 2);

    const stackrec_sample *samples;
    size_t count, seen = 0;
    OK(stackrec_profile_samples(profile, &samples, &count));
    for (const stackrec_sample *it = samples; it < samples + count; it++) {
        if (strcmp(it->kind, "queries") != 0) continue;
        seen++;
        CHECK(it->value_count == 1 && it->values[0] == 7 && !it->type);
        CHECK(it->payload_size == 9 && strcmp(it->payload, "SELECT 1") == 0);
        CHECK(strcmp(it->labels[0].key, "length") == 0 && it->labels[0].number == 9);
        CHECK(strcmp(it->frames[1].function, "in_event") == 0 && it->frames[1].line == 12);
    }
    CHECK(seen == 1);

    const char *text;
    OK(stackrec_profile_summary(profile, &text));
    CHECK(strstr(text, "in_record"));
    OK(stackrec_profile_warnings(profile, &text));
    fputs(text, stderr);
    CHECK(!*text);
    OK(stackrec_profile_write_pprof(profile, "tour.pb.gz"));
    stackrec_profile_free(profile);
    return 0;
}
