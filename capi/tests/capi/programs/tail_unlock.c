// A lock whose functions are not inlined, and a holder that ends in a jump to the unlock.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <time.h>

#include "check.h"

#define NAMED __attribute__((noinline))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t held;
static stackrec_lock_hook hook;

NAMED void lock(void) {
    if (pthread_mutex_trylock(&mutex) == 0) return;
    stackrec_lock_wait wait;
    stackrec_lock_wait_begin(&hook, NULL, &wait);
    pthread_barrier_wait(&held);
    pthread_mutex_lock(&mutex);
    stackrec_lock_wait_end(&wait, true);
}

NAMED void unlock(void) {
    stackrec_lock_release release;
    stackrec_lock_release_begin(&hook, NULL, &release);
    pthread_mutex_unlock(&mutex);
    stackrec_lock_release_end(&release);
}

static void *waiter(void *unused) {
    lock();
    unlock();
    return unused;
}

NAMED void holder(pthread_t *thread) {
    static const struct timespec pause = {0, 50000000};
    lock();
    pthread_create(thread, NULL, waiter, NULL);
    pthread_barrier_wait(&held);
    nanosleep(&pause, NULL);
    unlock();
}

int main(void) {
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    stackrec_profile *profile;
    pthread_t thread;
    pthread_barrier_init(&held, NULL, 2);
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_contention(builder, 0));
    OK(stackrec_start(builder, &recorder));
    holder(&thread);
    pthread_join(thread, NULL);
    OK(stackrec_stop(recorder, &profile));
    OK(stackrec_profile_write_pprof(profile, "locks.pb.gz"));
    stackrec_profile_free(profile);
}
