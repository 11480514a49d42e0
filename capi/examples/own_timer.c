/* A program with its own ITIMER_REAL handler records a wall-clock profile from it. Most of its time
 * goes to waiting for a reply, which a CPU profile would not show.
 *
 *     cc -g -O2 own_timer.c $(pkg-config --cflags --libs stack_recorder) */
#define _XOPEN_SOURCE 700
#include <stack_recorder.h>

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

static stackrec_kind ticks;
static int64_t last_tick;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void on_tick(int number, siginfo_t *info, void *ucontext) {
    (void)number, (void)info;
    /* A busy machine drops ticks, so each stands for the time that really passed. */
    int64_t values[] = {1, now() - last_tick};
    last_tick += values[1];
    stackrec_record_event(&ticks, values, 2, &(stackrec_event){.ucontext = ucontext});
}

void build_request(void) {
    for (int64_t end = now() + 20000000; now() < end;) {}
}

void wait_for_reply(void) {
    struct timespec left = {0, 80000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {}
}

static void tick_every(long microseconds) {
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static void check(stackrec_status status) {
    if (status == STACKREC_OK) return;
    fprintf(stderr, "%s\n", stackrec_last_error());
    exit(1);
}

int main(void) {
    const stackrec_sample_type types[] = {{"ticks", "count"}, {"elapsed", "nanoseconds"}};
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    check(stackrec_kind_init(&ticks, "ticks", types, 2));
    check(stackrec_builder_new(&builder));
    check(stackrec_builder_add_kind(builder, &ticks, NULL));
    check(stackrec_start(builder, &recorder));

    struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGALRM, &action, NULL);
    last_tick = now();
    tick_every(5000);
    for (int i = 0; i < 4; i++) {
        build_request();
        wait_for_reply();
    }
    tick_every(0);

    stackrec_profile *profile;
    check(stackrec_stop(recorder, &profile));
    check(stackrec_profile_write_pprof(profile, "own_timer.pb.gz"));
    stackrec_profile_free(profile);
    puts("To see where the time went: stackrec view own_timer.pb.gz");
    return 0;
}
