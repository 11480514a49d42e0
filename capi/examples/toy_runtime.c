/* A language runtime gives its users an allocation profiler: start with a sample rate, fetch the
 * samples, stop, free. The script that it runs boxes a float at each step of a sum.
 *
 *     cc -g -O2 toy_runtime.c $(pkg-config --cflags --libs stack_recorder) */
#include <stack_recorder.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    size_t size;
} type;

static const type FLOAT = {"Float", 16}, STRING = {"String", 64};

/* The heap is a nursery, in which everything is dead by the time that it is full. */
enum { CELLS = 4096 };
static double nursery[CELLS][8];
static size_t used;

static void collect(void) {
    while (used > 0) stackrec_heap_freed((uintptr_t)nursery[--used]);
}

void *allocate(const type *of) {
    if (used == CELLS) collect();
    void *object = nursery[used++];
    stackrec_heap_allocated((uintptr_t)object, of->size, of->name);
    return object;
}

double script_sum(int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) {
        double *boxed = allocate(&FLOAT);
        sum = *boxed = sum + i;
    }
    return sum;
}

void script_report(int lines) {
    for (int i = 0; i < lines; i++) snprintf(allocate(&STRING), STRING.size, "line %d", i);
}

static void check(stackrec_status status) {
    if (status == STACKREC_OK) return;
    fprintf(stderr, "%s\n", stackrec_last_error());
    exit(1);
}

static stackrec_recorder *start_profiling(double sample_rate) {
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    check(stackrec_builder_new(&builder));
    check(stackrec_builder_set(builder, STACKREC_SET_REBIND, 0)); /* our objects, not malloc's blocks */
    check(stackrec_builder_add_heap_by_probability(builder, sample_rate));
    check(stackrec_builder_set(builder, STACKREC_SET_RAW_SAMPLES, 1000000));
    check(stackrec_start(builder, &recorder));
    return recorder;
}

static void print_samples(const stackrec_profile *profile, const type *of) {
    const stackrec_sample *samples, *first = NULL;
    size_t count, found = 0;
    check(stackrec_profile_samples(profile, &samples, &count));
    for (const stackrec_sample *sample = samples; sample < samples + count; sample++) {
        if (sample->type && strcmp(sample->type, of->name) == 0 && found++ == 0) first = sample;
    }
    if (!first || first->frame_count < 2) return;
    printf("%s: %zu samples; the first has %" PRIu64 " bytes, from %s called by %s, ", of->name,
           found, first->size, first->frames[0].function, first->frames[1].function);
    printf("on thread %" PRIu64 " after %" PRIu64 " ns\n", first->thread_id, first->time_ns);
}

int main(void) {
    stackrec_recorder *recorder = start_profiling(0.01);
    printf("the sum is %.0f\n", script_sum(200000));
    script_report(10000);

    stackrec_profile *profile;
    check(stackrec_take(recorder, &profile));
    check(stackrec_stop(recorder, NULL));
    print_samples(profile, &FLOAT);
    print_samples(profile, &STRING);
    check(stackrec_profile_write_pprof(profile, "toy_runtime.pb.gz"));
    stackrec_profile_free(profile);
    puts("To see the estimated totals: stackrec top toy_runtime.pb.gz -t alloc_objects");
    return 0;
}
