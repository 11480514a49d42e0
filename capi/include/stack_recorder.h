/* stack-recorder: record a stack and your own values from any context, into one pprof profile.
 *
 *     static stackrec_kind writes;
 *     static const stackrec_sample_type types[] = {{"writes", "count"}, {"written", "bytes"}};
 *
 *     stackrec_kind_init(&writes, "writes", types, 2);
 *     stackrec_builder_new(&builder);
 *     stackrec_builder_add_kind(builder, &writes, NULL);
 *     stackrec_start(builder, &recorder);
 *
 *     int64_t values[] = {1, 4096};
 *     stackrec_record(&writes, values, 2);
 *
 *     stackrec_stop(recorder, &profile);
 *     stackrec_profile_write_pprof(profile, "app.pb.gz");
 *     stackrec_profile_free(profile);
 *
 * Or let the environment say what to record, with stackrec_from_env.
 *
 * C99 or C++11, with GCC or Clang.
 *
 * A function marked "Any context" takes no lock, does not call malloc, never blocks and keeps errno,
 * so it may be called in a signal handler or an allocator. Strings are UTF-8, end in NUL and are
 * copied. A pointer may be null only where that is said; otherwise null is an error. After an
 * error, a handle that the call was to give is null.
 *
 * A program built with this header runs with every later libstack_recorder.so.0. Those may add
 * functions, statuses and settings, and give a meaning to `reserved` words. So fill each struct
 * that has `reserved` words with zeros first, and take any status but STACKREC_OK as an error. */
#ifndef STACK_RECORDER_H
#define STACK_RECORDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of this header, and that of the library which is running. Any context. */
#define STACKREC_VERSION "0.1.0"
const char *stackrec_version(void);

/* The most values of a kind, and the most labels of a single record. */
#define STACKREC_MAX_VALUES 8
#define STACKREC_MAX_EVENT_LABELS 8

/* Each inline function checks one word, named `gate`, which is zero while there is nothing to do.
 * Otherwise it calls the function of the same name with _slow at the end. Bindings for other
 * languages may call those directly. STACKREC_KEEP_FRAME stops the call from being a tail call,
 * which would take the caller off the stack. */
#define STACKREC_INLINE static inline __attribute__((always_inline, unused))
#define STACKREC_IS_SET(word) __builtin_expect(__atomic_load_n(&(word), __ATOMIC_RELAXED) != 0, 0)
#define STACKREC_KEEP_FRAME() __asm__ __volatile__("")

/* The hottest calls go straight through the global offset table, where the compiler can do that. */
#if defined(__GNUC__) && __GNUC__ >= 6 && !defined(__clang__)
#define STACKREC_HOT __attribute__((noplt))
#else
#define STACKREC_HOT
#endif

/* ---- Errors ---- */

typedef int stackrec_status;
enum {
    STACKREC_OK = 0,
    STACKREC_ERROR_NULL = 1,        /* A pointer is null. */
    STACKREC_ERROR_VALUE_COUNT = 2, /* The number of values is not the kind's. */
    STACKREC_ERROR_INVALID = 3,     /* Another argument cannot be used. */
    STACKREC_ERROR_FAILED = 4,      /* A recorder cannot start, a file cannot be written... */
    STACKREC_ERROR_INTERNAL = 5,    /* A bug in this library. */
    STACKREC_ERROR_UNSUPPORTED = 6  /* A setting or a reserved word that this version lacks. */
};

/* What a status means, as a static string. Any context. */
const char *stackrec_status_message(stackrec_status status);

/* The message of this thread's latest error, or "". It is valid until the thread's next error.
 * Functions marked "Any context" give only a status, and leave this as it is. */
const char *stackrec_last_error(void);

/* ---- Kinds and records ---- */

/* A kind of sample. It must start as zeros, and once initialized must stay in place for as long as
 * the process lasts: make it static. dlclose leaves a library that holds one loaded. */
typedef struct stackrec_kind {
    uint64_t gate;
    uint64_t opaque[127];
} stackrec_kind;

/* One value of a kind. Viewers know the units "count", "bytes" and "nanoseconds". */
typedef struct stackrec_sample_type {
    const char *name;
    const char *unit;
} stackrec_sample_type;

/* A label is text, or a number if `text` is null. */
typedef struct stackrec_label {
    const char *key;
    const char *text;
    int64_t number;
} stackrec_label;

/* The optional parts of a record. Each may be left as zeros. */
typedef struct stackrec_event {
    const stackrec_label *labels; /* On top of the thread's. */
    size_t label_count;
    const void *payload; /* For the interpreter and raw samples. 1,024 bytes are kept. */
    size_t payload_size;
    const void *ucontext; /* An SA_SIGINFO handler's third argument: charge what it interrupted. */
    uint64_t reserved[3];
} stackrec_event;

/* Declares a kind with 1 to 8 values. Doing it again with the same names is harmless. */
stackrec_status stackrec_kind_init(stackrec_kind *kind, const char *name,
                                   const stackrec_sample_type *types, size_t count);

/* Whether a recorder has the kind on. While none has, the calls below cost this one load and branch,
 * and look at no other argument. Any context. */
STACKREC_INLINE bool stackrec_is_enabled(const stackrec_kind *kind) {
    return kind && STACKREC_IS_SET(kind->gate);
}

stackrec_status stackrec_record_slow(const stackrec_kind *kind, const int64_t *values,
                                     size_t count) STACKREC_HOT;
stackrec_status stackrec_record_event_slow(const stackrec_kind *kind, const int64_t *values,
                                           size_t count, const stackrec_event *event);
stackrec_status stackrec_hold_slow(const stackrec_kind *kind, uint64_t key, const int64_t *values,
                                   size_t count);
stackrec_status stackrec_release_slow(const stackrec_kind *kind, uint64_t key);

#define STACKREC_IF_ENABLED(kind, call)                                \
    if (!kind) return STACKREC_ERROR_NULL;                             \
    if (!STACKREC_IS_SET(kind->gate)) return STACKREC_OK;              \
    stackrec_status status = call;                                     \
    STACKREC_KEEP_FRAME();                                             \
    return status

/* Adds the values to the caller's stack, under the thread's labels. Any context. */
STACKREC_INLINE stackrec_status stackrec_record(const stackrec_kind *kind, const int64_t *values,
                                                size_t count) {
    STACKREC_IF_ENABLED(kind, stackrec_record_slow(kind, values, count));
}

/* As stackrec_record, with labels of its own, with a payload, or at the stack that a signal
 * interrupted. Any context. */
STACKREC_INLINE stackrec_status stackrec_record_event(const stackrec_kind *kind,
                                                      const int64_t *values, size_t count,
                                                      const stackrec_event *event) {
    STACKREC_IF_ENABLED(kind, stackrec_record_event_slow(kind, values, count, event));
}

/* Counts the values at the caller's stack, in every profile, until the key is released. The key is
 * yours to choose: a pointer, a descriptor. An earlier hold under the same key is ended.
 * Any context. */
STACKREC_INLINE stackrec_status stackrec_hold(const stackrec_kind *kind, uint64_t key,
                                              const int64_t *values, size_t count) {
    STACKREC_IF_ENABLED(kind, stackrec_hold_slow(kind, key, values, count));
}

/* Ends the hold under this key, if there is one, from any thread. Any context. */
STACKREC_INLINE stackrec_status stackrec_release(const stackrec_kind *kind, uint64_t key) {
    STACKREC_IF_ENABLED(kind, stackrec_release_slow(kind, key));
}

/* A timed scope. It may be moved, and must not be copied while it runs. */
typedef struct stackrec_timer {
    uint64_t gate;
    uint64_t opaque[31];
} stackrec_timer;

stackrec_status stackrec_timer_start_slow(const stackrec_kind *kind, const int64_t *values,
                                          size_t count, stackrec_timer *timer);
stackrec_status stackrec_timer_stop_slow(stackrec_timer *timer);

/* Adds the values to the caller's stack, and to the last of them the nanoseconds until the timer is
 * stopped. A profile taken meanwhile gets the time so far. Any context. */
STACKREC_INLINE stackrec_status stackrec_timer_start(const stackrec_kind *kind,
                                                     const int64_t *values, size_t count,
                                                     stackrec_timer *timer) {
    if (!timer) return STACKREC_ERROR_NULL;
    timer->gate = 0;
    STACKREC_IF_ENABLED(kind, stackrec_timer_start_slow(kind, values, count, timer));
}

/* Stops a timer, from any thread. Stopping it again does nothing. Any context. */
STACKREC_INLINE stackrec_status stackrec_timer_stop(stackrec_timer *timer) {
    if (!timer) return STACKREC_ERROR_NULL;
    return __builtin_expect(timer->gate != 0, 0) ? stackrec_timer_stop_slow(timer) : STACKREC_OK;
}

/* ---- Labels of a thread ---- */

typedef struct stackrec_labels stackrec_labels;

typedef struct stackrec_label_scope {
    uint64_t gate;
    uint64_t opaque[7];
} stackrec_label_scope;

/* Makes a set of labels, which any number of threads may enter. */
stackrec_status stackrec_labels_new(const stackrec_label *labels, size_t count,
                                    stackrec_labels **set);

/* Frees a set, or null. Threads that are inside it keep their labels. */
void stackrec_labels_free(stackrec_labels *set);

/* Gives the labels to every sample of this thread, of any kind, until it leaves. Any context. */
stackrec_status stackrec_labels_enter(const stackrec_labels *set, stackrec_label_scope *scope);

/* Ends a scope and those entered after it, on the thread that entered it. Any context. */
stackrec_status stackrec_labels_leave(stackrec_label_scope *scope);

/* ---- Operations ---- */

typedef struct stackrec_operation {
    uint64_t gate;
    uint64_t opaque[7];
} stackrec_operation;

/* Begins a request, query or job on this thread. While a recorder has the source latency, each sample
 * until its end gets the labels `operation` and `latency`. The name must not differ with each one. The
 * ID may, and may be null: it is kept only for the slowest. Both are copied. */
stackrec_status stackrec_operation_begin(const char *name, const char *id,
                                         stackrec_operation *operation);

/* Ends an operation, on the thread that began it. Ending it again does nothing. */
stackrec_status stackrec_operation_end(stackrec_operation *operation);

/* ---- Interpreters ---- */

/* The record that an interpreter is given. It is valid until the interpreter returns. */
typedef struct stackrec_entry stackrec_entry;

/* Decides what a record adds to the profile. It runs on a thread of the library's, one call at a
 * time, and may allocate and lock. It must not throw, jump out, or call a recorder. The payload is
 * null if there is none, and is not aligned: copy a struct out of it with memcpy. */
typedef void (*stackrec_interpreter)(stackrec_entry *entry, const void *payload,
                                     size_t payload_size, void *context);

/* Reads a value, scaled up if the kind is sampled. */
stackrec_status stackrec_entry_value(const stackrec_entry *entry, size_t index, int64_t *value);
/* Sets a value. Give it for this one event: the library scales it up if the kind is sampled. */
stackrec_status stackrec_entry_set_value(stackrec_entry *entry, size_t index, int64_t value);
/* Adds a label, in place of any with the same key. */
stackrec_status stackrec_entry_set_label(stackrec_entry *entry, const stackrec_label *label);
/* Makes a frame of this name the new leaf: a SQL statement, a function of a script. */
stackrec_status stackrec_entry_push_frame(stackrec_entry *entry, const char *name);
/* Leaves the record out of the profile. */
stackrec_status stackrec_entry_discard(stackrec_entry *entry);

/* ---- A lock of your own ---- */

/* pthread locks need no hooks. In any other lock, keep one of these. Fill it with zeros at first; it
 * needs no cleaning up. */
typedef struct stackrec_lock_hook {
    uint64_t gate;
    uint64_t opaque[3];
} stackrec_lock_hook;

typedef struct stackrec_lock_wait {
    uint64_t gate;
    uint64_t opaque[31];
} stackrec_lock_wait;

typedef struct stackrec_lock_release {
    uint64_t gate;
    uint64_t opaque[7];
} stackrec_lock_release;

stackrec_status stackrec_lock_wait_begin_slow(stackrec_lock_hook *hook, const char *name,
                                              stackrec_lock_wait *wait);
stackrec_status stackrec_lock_release_begin_slow(stackrec_lock_hook *hook, const char *name,
                                                 stackrec_lock_release *release);
stackrec_status stackrec_lock_release_end_slow(stackrec_lock_release *release);

/* Call this once a first try for the lock has failed. The name, which may be null, becomes the label
 * `lock`, and must last until the wait ends. Any context. */
STACKREC_INLINE stackrec_status stackrec_lock_wait_begin(stackrec_lock_hook *hook, const char *name,
                                                         stackrec_lock_wait *wait) {
    stackrec_status status = stackrec_lock_wait_begin_slow(hook, name, wait);
    STACKREC_KEEP_FRAME();
    return status;
}

/* Call this when the wait has got the lock, or has given up. Any context. */
stackrec_status stackrec_lock_wait_end(stackrec_lock_wait *wait, bool acquired);

/* Call this just before every unlock. While nobody waits, it costs one load. The name must last
 * until the release ends. Any context. */
STACKREC_INLINE stackrec_status stackrec_lock_release_begin(stackrec_lock_hook *hook,
                                                            const char *name,
                                                            stackrec_lock_release *release) {
    if (!release) return STACKREC_ERROR_NULL;
    release->gate = 0;
    if (!hook) return STACKREC_ERROR_NULL;
    if (!STACKREC_IS_SET(hook->gate)) return STACKREC_OK;
    stackrec_status status = stackrec_lock_release_begin_slow(hook, name, release);
    STACKREC_KEEP_FRAME();
    return status;
}

/* Call this just after the unlock. It charges the caller with the waiting that it caused, and does
 * not touch the hook, which another thread may have freed by now. Any context. */
STACKREC_INLINE stackrec_status stackrec_lock_release_end(stackrec_lock_release *release) {
    if (!release) return STACKREC_ERROR_NULL;
    if (__builtin_expect(release->gate == 0, 1)) return STACKREC_OK;
    stackrec_status status = stackrec_lock_release_end_slow(release);
    STACKREC_KEEP_FRAME();
    return status;
}

/* ---- An allocator of your own ---- */

/* Zero while no recorder records the heap and no control socket is open. The functions below check
 * it, and then cost one load. The malloc family needs none of them. */
extern uint64_t stackrec_heap_gate;

void stackrec_heap_allocated_slow(uintptr_t address, size_t size, const char *type) STACKREC_HOT;
void stackrec_heap_freed_slow(uintptr_t address) STACKREC_HOT;
void stackrec_heap_moved_slow(uintptr_t from, uintptr_t to);

/* Reports a block that has been handed out. The type, which may be null, becomes the label `type`.
 * It is read only if the block is sampled, and up to its first byte that is not UTF-8. The address
 * only tells live blocks apart. Any context. */
STACKREC_INLINE void stackrec_heap_allocated(uintptr_t address, size_t size, const char *type) {
    if (STACKREC_IS_SET(stackrec_heap_gate)) {
        stackrec_heap_allocated_slow(address, size, type);
        STACKREC_KEEP_FRAME();
    }
}

/* Reports that a block is dead, before its address can be handed out again. Any context. */
STACKREC_INLINE void stackrec_heap_freed(uintptr_t address) {
    if (STACKREC_IS_SET(stackrec_heap_gate)) stackrec_heap_freed_slow(address);
}

/* Reports that a live block has a new address, as after compaction. Any context. */
STACKREC_INLINE void stackrec_heap_moved(uintptr_t from, uintptr_t to) {
    if (STACKREC_IS_SET(stackrec_heap_gate)) stackrec_heap_moved_slow(from, to);
}

/* ---- Recorders ---- */

typedef struct stackrec_builder stackrec_builder;
typedef struct stackrec_recorder stackrec_recorder;
typedef struct stackrec_profile stackrec_profile;

/* How a recorder samples and interprets a kind. Zeros keep every record as it is.
 * Sampled values are scaled up. */
typedef struct stackrec_kind_options {
    double probability; /* Keep each record with this probability, */
    uint64_t mean;      /* or one for each `mean` of the value at index `weight`. */
    size_t weight;
    stackrec_interpreter interpreter;
    void *context; /* For the interpreter. It must last until stackrec_stop returns. */
    uint64_t reserved[7];
} stackrec_kind_options;

typedef int stackrec_setting;
enum {
    STACKREC_SET_MAX_DEPTH = 1,     /* Frames of a stack, from 1 to 1,024; 128 by default. */
    STACKREC_SET_MEMORY_LIMIT = 2,  /* Bytes; 256 MiB by default. */
    STACKREC_SET_SYMBOLIZE = 3,     /* Whether profiles get names, files and lines; 1 by default. */
    STACKREC_SET_THREAD_LABELS = 4, /* Whether samples get thread_name and thread_id; 0 by default. */
    STACKREC_SET_RAW_SAMPLES = 5,   /* How many samples a profile keeps one by one; 0 by default. */
    STACKREC_SET_INCLUDE_ARGS = 6,  /* Whether a trace holds the arguments; 0 by default. */
    STACKREC_SET_REBIND = 7,        /* Whether contention and heap see pthread locks and malloc, by
                                     * rebinding imports; 1 by default. With 0 they see only hooks. */
    STACKREC_SET_HEAP_PEAK = 8      /* Whether heap adds `peak_objects` and `peak_space`: what was
                                     * live when the heap was largest; 0 by default. */
};

/* Values are checked by stackrec_start. For an interval, a threshold or a mean, 0 is the default. */
stackrec_status stackrec_builder_new(stackrec_builder **builder);
/* Frees a builder that was not started, or null. */
void stackrec_builder_free(stackrec_builder *builder);
stackrec_status stackrec_builder_set(stackrec_builder *builder, stackrec_setting setting,
                                     uint64_t value);
/* The options may be null. */
stackrec_status stackrec_builder_add_kind(stackrec_builder *builder, const stackrec_kind *kind,
                                          const stackrec_kind_options *options);
/* `wall`: every thread's time, running or blocked. Each 10 ms by default. */
stackrec_status stackrec_builder_add_wall(stackrec_builder *builder, uint64_t interval_ns);
/* `cpu`: every thread's processor time. Each 10 ms by default. */
stackrec_status stackrec_builder_add_cpu(stackrec_builder *builder, uint64_t interval_ns);
/* `threads`: where each thread is when a profile is taken. */
stackrec_status stackrec_builder_add_threads(stackrec_builder *builder);
/* `contentions` and `delay` at the holder, `waits` and `wait` at the waiter, from pthread locks and
 * the lock hooks. Waits shorter than the threshold, 10 us by default, are sampled. */
stackrec_status stackrec_builder_add_contention(stackrec_builder *builder, uint64_t threshold_ns);
/* `alloc_objects`, `alloc_space`, `inuse_objects` and `inuse_space`, from the malloc family and the
 * allocator hooks. One sample for each `mean_bytes`, 512 KiB by default; 1 keeps every block. */
stackrec_status stackrec_builder_add_heap(stackrec_builder *builder, uint64_t mean_bytes);
/* The same sample types, keeping each block with a probability, whatever its size. */
stackrec_status stackrec_builder_add_heap_by_probability(stackrec_builder *builder,
                                                         double probability);
/* `operations`, `latency` and `slowest`, and with contention `blocked_by`. It turns operations on. */
stackrec_status stackrec_builder_add_latency(stackrec_builder *builder);
/* Also streams every sample to a Perfetto trace, which survives a crash. An older app.pftrace is
 * kept as app.old1.pftrace. If the recorder still runs at exit, the end of the trace is written
 * then, so an interpreter's context must outlive main. */
stackrec_status stackrec_builder_trace_file(stackrec_builder *builder, const char *path);

/* Starts recording, and frees the builder even if that fails. Several recorders may run at once. A
 * forked child records nothing until it starts one of its own. */
stackrec_status stackrec_start(stackrec_builder *builder, stackrec_recorder **recorder);
/* Gives the profile so far, and resets nothing. Any thread may call it. */
stackrec_status stackrec_snapshot(const stackrec_recorder *recorder, stackrec_profile **profile);
/* Gives the profile so far, and starts the next one from nothing. Any thread may call it. */
stackrec_status stackrec_take(const stackrec_recorder *recorder, stackrec_profile **profile);
/* Stops, and frees the recorder even if that fails. `profile` may be null, if none is wanted. It
 * waits for any call of an interpreter that is under way, and no interpreter is called afterwards. */
stackrec_status stackrec_stop(stackrec_recorder *recorder, stackrec_profile **profile);

/* ---- The environment ---- */

typedef struct stackrec_profiler stackrec_profiler;

/* Records the sources that STACK_RECORDER lists, such as "wall,cpu,contention,heap", to the file that
 * STACK_RECORDER_OUTPUT names, or else to PROGRAM.pb.gz. While STACK_RECORDER is unset or empty, it
 * succeeds and does nothing. The file is written at exit or abort, and on a SIGTERM or SIGINT that
 * the program does not handle, so an interpreter's context must outlive main. No file is overwritten.
 *
 * The builder may be null, and is freed even if this fails. Its kinds are recorded beside the listed
 * sources. Its built-in sources only give settings, and heap always has the peak. */
stackrec_status stackrec_from_env(stackrec_builder *builder, stackrec_profiler **profiler);
/* Stops and writes the file now, and frees the profiler even if that fails. It need not be called. */
stackrec_status stackrec_profiler_stop(stackrec_profiler *profiler);

/* ---- The control socket ---- */

typedef struct stackrec_listener stackrec_listener;

/* Lets `stackrec ps`, `stackrec record --pid` and `stackrec threads` reach this process. Nothing is
 * recorded until one of them asks. Linux only.
 *
 * The builder may be null, and is freed even if this fails. Its kinds are offered beside the built-in
 * sources, and its built-in sources give their settings. Of its other settings, only
 * STACKREC_SET_REBIND and STACKREC_SET_HEAP_PEAK apply. */
stackrec_status stackrec_listen(stackrec_builder *builder, stackrec_listener **listener);
/* Removes the socket, sends its clients what they were recording, and frees the listener, or null. */
void stackrec_listener_free(stackrec_listener *listener);

/* ---- Profiles ---- */

/* One call on a stack. What is unknown is "" or 0. */
typedef struct stackrec_frame {
    uint64_t address; /* Inlined calls share one. */
    const char *function;
    const char *file;
    int64_t line;
    uint64_t reserved[4];
} stackrec_frame;

/* One event, as it was recorded. */
typedef struct stackrec_sample {
    const char *kind;
    const stackrec_frame *frames; /* Leaf first. */
    size_t frame_count;
    const int64_t *values; /* Scaled up if the kind is sampled. */
    size_t value_count;
    const stackrec_label *labels;
    size_t label_count;
    const void *payload; /* Null if there is none. */
    size_t payload_size;
    uint64_t time_ns; /* Since the profile's start. */
    uint64_t duration_ns;
    uint64_t thread_id;
    uint64_t size;    /* Of an allocation's block; otherwise 0. */
    const char *type; /* Of an allocation's block; otherwise null. */
    uint64_t reserved[6];
} stackrec_sample;

/* What these functions give is valid until the profile is freed. Threads may share a profile. */

/* Writes gzipped pprof, atomically. */
stackrec_status stackrec_profile_write_pprof(const stackrec_profile *profile, const char *path);
/* The sum of a sample type over all stacks. */
stackrec_status stackrec_profile_total(const stackrec_profile *profile, const char *sample_type,
                                       int64_t *total);
/* The top functions of each sample type, for a person to read. */
stackrec_status stackrec_profile_summary(const stackrec_profile *profile, const char **text);
/* The profile's warnings, such as of lost stacks, one to a line; "" if there are none. */
stackrec_status stackrec_profile_warnings(const stackrec_profile *profile, const char **text);
/* The samples that STACKREC_SET_RAW_SAMPLES kept. */
stackrec_status stackrec_profile_samples(const stackrec_profile *profile,
                                         const stackrec_sample **samples, size_t *count);
/* Frees a profile, or null. */
void stackrec_profile_free(stackrec_profile *profile);

#undef STACKREC_HOT
#undef STACKREC_IF_ENABLED
#undef STACKREC_INLINE
#undef STACKREC_IS_SET
#undef STACKREC_KEEP_FRAME

#ifdef __cplusplus
}
#endif

#endif
