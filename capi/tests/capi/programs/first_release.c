/* What libstack_recorder.so.0 promised in its first release, on 64-bit targets. Programs have these
 * numbers and signatures compiled into them, so lines may be added here, and never changed. */
#include <stack_recorder.h>

#define FIXED(fact) _Static_assert(fact, #fact);
#define SIZE(type, bytes) FIXED(sizeof(stackrec_##type) == bytes)
#define AT(type, field, byte) FIXED(offsetof(stackrec_##type, field) == byte)

FIXED(STACKREC_OK == 0) FIXED(STACKREC_ERROR_NULL == 1) FIXED(STACKREC_ERROR_VALUE_COUNT == 2)
FIXED(STACKREC_ERROR_INVALID == 3) FIXED(STACKREC_ERROR_FAILED == 4)
FIXED(STACKREC_ERROR_INTERNAL == 5) FIXED(STACKREC_ERROR_UNSUPPORTED == 6)
FIXED(STACKREC_SET_MAX_DEPTH == 1) FIXED(STACKREC_SET_MEMORY_LIMIT == 2) FIXED(STACKREC_SET_SYMBOLIZE == 3)
FIXED(STACKREC_SET_THREAD_LABELS == 4) FIXED(STACKREC_SET_RAW_SAMPLES == 5)

SIZE(kind, 1024) AT(kind, gate, 0)
SIZE(sample_type, 16) AT(sample_type, name, 0) AT(sample_type, unit, 8)
SIZE(label, 24) AT(label, key, 0) AT(label, text, 8) AT(label, number, 16)
SIZE(event, 64) AT(event, labels, 0) AT(event, label_count, 8) AT(event, payload, 16)
AT(event, payload_size, 24) AT(event, ucontext, 32)
SIZE(timer, 256) AT(timer, gate, 0)
SIZE(label_scope, 64) AT(label_scope, gate, 0)
SIZE(lock_hook, 32) AT(lock_hook, gate, 0)
SIZE(lock_wait, 256) AT(lock_wait, gate, 0)
SIZE(lock_release, 64) AT(lock_release, gate, 0)
SIZE(kind_options, 96) AT(kind_options, probability, 0) AT(kind_options, mean, 8)
AT(kind_options, weight, 16) AT(kind_options, interpreter, 24) AT(kind_options, context, 32)
SIZE(frame, 64) AT(frame, address, 0) AT(frame, function, 8) AT(frame, file, 16) AT(frame, line, 24)
SIZE(sample, 160) AT(sample, kind, 0) AT(sample, frames, 8) AT(sample, frame_count, 16)
AT(sample, values, 24) AT(sample, value_count, 32) AT(sample, labels, 40)
AT(sample, label_count, 48) AT(sample, payload, 56) AT(sample, payload_size, 64)
AT(sample, time_ns, 72) AT(sample, duration_ns, 80) AT(sample, thread_id, 88) AT(sample, size, 96)
AT(sample, type, 104)

/* The compiler refuses a declaration that differs from the header's. */
extern uint64_t stackrec_heap_gate;
const char *stackrec_version(void);
const char *stackrec_status_message(int);
const char *stackrec_last_error(void);
int stackrec_kind_init(stackrec_kind *, const char *, const stackrec_sample_type *, size_t);
int stackrec_record_slow(const stackrec_kind *, const int64_t *, size_t);
int stackrec_record_event_slow(const stackrec_kind *, const int64_t *, size_t, const stackrec_event *);
int stackrec_hold_slow(const stackrec_kind *, uint64_t, const int64_t *, size_t);
int stackrec_release_slow(const stackrec_kind *, uint64_t);
int stackrec_timer_start_slow(const stackrec_kind *, const int64_t *, size_t, stackrec_timer *);
int stackrec_timer_stop_slow(stackrec_timer *);
int stackrec_labels_new(const stackrec_label *, size_t, stackrec_labels **);
void stackrec_labels_free(stackrec_labels *);
int stackrec_labels_enter(const stackrec_labels *, stackrec_label_scope *);
int stackrec_labels_leave(stackrec_label_scope *);
int stackrec_entry_value(const stackrec_entry *, size_t, int64_t *);
int stackrec_entry_set_value(stackrec_entry *, size_t, int64_t);
int stackrec_entry_set_label(stackrec_entry *, const stackrec_label *);
int stackrec_entry_push_frame(stackrec_entry *, const char *);
int stackrec_entry_discard(stackrec_entry *);
int stackrec_lock_wait_begin_slow(stackrec_lock_hook *, const char *, stackrec_lock_wait *);
int stackrec_lock_release_begin_slow(stackrec_lock_hook *, const char *, stackrec_lock_release *);
int stackrec_lock_release_end_slow(stackrec_lock_release *);
int stackrec_lock_wait_end(stackrec_lock_wait *, bool);
void stackrec_heap_allocated_slow(uintptr_t, size_t, const char *);
void stackrec_heap_freed_slow(uintptr_t);
void stackrec_heap_moved_slow(uintptr_t, uintptr_t);
int stackrec_builder_new(stackrec_builder **);
void stackrec_builder_free(stackrec_builder *);
int stackrec_builder_set(stackrec_builder *, int, uint64_t);
int stackrec_builder_add_kind(stackrec_builder *, const stackrec_kind *, const stackrec_kind_options *);
int stackrec_builder_add_wall(stackrec_builder *, uint64_t);
int stackrec_builder_add_cpu(stackrec_builder *, uint64_t);
int stackrec_builder_add_threads(stackrec_builder *);
int stackrec_builder_add_contention(stackrec_builder *, uint64_t);
int stackrec_builder_add_heap(stackrec_builder *, uint64_t);
int stackrec_builder_add_heap_by_probability(stackrec_builder *, double);
int stackrec_builder_trace_file(stackrec_builder *, const char *);
int stackrec_start(stackrec_builder *, stackrec_recorder **);
int stackrec_snapshot(const stackrec_recorder *, stackrec_profile **);
int stackrec_take(const stackrec_recorder *, stackrec_profile **);
int stackrec_stop(stackrec_recorder *, stackrec_profile **);
int stackrec_profile_write_pprof(const stackrec_profile *, const char *);
int stackrec_profile_total(const stackrec_profile *, const char *, int64_t *);
int stackrec_profile_summary(const stackrec_profile *, const char **);
int stackrec_profile_warnings(const stackrec_profile *, const char **);
int stackrec_profile_samples(const stackrec_profile *, const stackrec_sample **, size_t *);
void stackrec_profile_free(stackrec_profile *);

/* The linker refuses a name that the library no longer exports. */
const void *const names[] = {
    stackrec_version, stackrec_status_message, stackrec_last_error, stackrec_kind_init,
    stackrec_record_slow, stackrec_record_event_slow, stackrec_hold_slow, stackrec_release_slow,
    stackrec_timer_start_slow, stackrec_timer_stop_slow, stackrec_labels_new, stackrec_labels_free,
    stackrec_labels_enter, stackrec_labels_leave, stackrec_entry_value, stackrec_entry_set_value,
    stackrec_entry_set_label, stackrec_entry_push_frame, stackrec_entry_discard,
    stackrec_lock_wait_begin_slow, stackrec_lock_release_begin_slow,
    stackrec_lock_release_end_slow, stackrec_lock_wait_end, stackrec_heap_allocated_slow,
    stackrec_heap_freed_slow, stackrec_heap_moved_slow, stackrec_builder_new,
    stackrec_builder_free, stackrec_builder_set, stackrec_builder_add_kind,
    stackrec_builder_add_wall, stackrec_builder_add_cpu, stackrec_builder_add_threads,
    stackrec_builder_add_contention, stackrec_builder_add_heap,
    stackrec_builder_add_heap_by_probability, stackrec_builder_trace_file, stackrec_start,
    stackrec_snapshot, stackrec_take, stackrec_stop, stackrec_profile_write_pprof,
    stackrec_profile_total, stackrec_profile_summary, stackrec_profile_warnings,
    stackrec_profile_samples, stackrec_profile_free, &stackrec_heap_gate};

int main(void) { return !names[0]; }
