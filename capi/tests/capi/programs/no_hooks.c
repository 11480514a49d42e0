/* A program with a pthread mutex and plain malloc, and no hooks. It prints how long it waited. Its
 * argument says how it is recorded. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "check.h"

static pthread_mutex_t door = PTHREAD_MUTEX_INITIALIZER;
static stackrec_kind steps;
static int is_waiting;
static void *volatile kept;

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *waiter(void *waited) {
    long long began = now();
    __atomic_store_n(&is_waiting, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_lock(&door);
    *(long long *)waited = now() - began;
    pthread_mutex_unlock(&door);
    return NULL;
}

static void holder(void) {
    const struct timespec hold = {0, 200000000};
    long long waited;
    pthread_t thread;
    pthread_mutex_lock(&door);
    pthread_create(&thread, NULL, waiter, &waited);
    while (!__atomic_load_n(&is_waiting, __ATOMIC_SEQ_CST)) {}
    nanosleep(&hold, NULL);
    pthread_mutex_unlock(&door);
    pthread_join(thread, NULL);
    printf("%lld\n", waited);
    fflush(stdout);
}

static void spike(void) { free(kept = malloc(32 << 20)); }
static void leak(void) { kept = malloc(8 << 20); }

static void work(void) {
    const int64_t seven = 7;
    holder();
    spike();
    leak();
    OK(stackrec_record(&steps, &seven, 1));
}

static void *work_on_thread(void *unused) {
    work();
    return unused;
}

/* Stands for a destructor of something that other threads use. */
static void tear_down(void) {
    FILE *file = fopen("program.pb.gz", "r");
    puts(file && fgetc(file) != EOF ? "written" : "not written");
}

static void *exit_on_thread(void *unused) {
    exit(7);
    return unused;
}

int main(int count, char **words) {
    const stackrec_sample_type type = {"steps", "count"};
    const char *mode = count > 1 ? words[1] : "";
    stackrec_builder *builder;
    stackrec_profiler *profiler;
    OK(stackrec_kind_init(&steps, "steps", &type, 1));
    if (!strcmp(mode, "exit")) {
        OK(stackrec_from_env(NULL, &profiler));
        CHECK(!stackrec_heap_gate == !getenv("STACK_RECORDER"));
        work();
        return 7;
    }
    if (!strncmp(mode, "teardown", 8)) {
        pthread_t thread;
        OK(stackrec_from_env(NULL, &profiler));
        atexit(tear_down);
        if (mode[8]) pthread_create(&thread, NULL, exit_on_thread, NULL), pthread_join(thread, NULL);
        return 7;
    }
    if (!strcmp(mode, "pthread_exit")) {
        pthread_t thread;
        OK(stackrec_from_env(NULL, &profiler));
        pthread_create(&thread, NULL, work_on_thread, NULL);
        pthread_exit(NULL);
    }

    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_kind(builder, &steps, NULL));
    if (!strcmp(mode, "signal") || !strcmp(mode, "stop")) {
        OK(stackrec_from_env(builder, &profiler));
        work();
        if (!strcmp(mode, "signal")) raise(SIGTERM);
        OK(stackrec_profiler_stop(profiler));
        raise(SIGKILL);
    } else if (!strcmp(mode, "listen")) {
        stackrec_listener *listener;
        OK(stackrec_builder_set(builder, STACKREC_SET_HEAP_PEAK, 1));
        OK(stackrec_listen(builder, &listener));
        puts("listening");
        fflush(stdout);
        while (getchar() != EOF) work();
        stackrec_listener_free(listener);
    } else {
        stackrec_recorder *recorder;
        stackrec_profile *profile;
        OK(stackrec_builder_add_contention(builder, 0));
        OK(stackrec_builder_add_heap(builder, 0));
        OK(stackrec_builder_set(builder, STACKREC_SET_HEAP_PEAK, 1));
        OK(stackrec_builder_set(builder, STACKREC_SET_REBIND, strcmp(mode, "no-rebind") != 0));
        OK(stackrec_start(builder, &recorder));
        work();
        OK(stackrec_stop(recorder, &profile));
        OK(stackrec_profile_write_pprof(profile, "program.pb.gz"));
        stackrec_profile_free(profile);
    }
    return 0;
}
