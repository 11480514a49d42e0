/* Loads the library after a thread exists, then many libraries with thread-local storage. That
 * thread and a new one first record from a signal handler, where nothing may allocate. */
#define _GNU_SOURCE
#include <stack_recorder.h>

#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#define API(name) ((__typeof__(&name))dlsym(library, #name))

static __thread volatile int in_handler;
static int allocations;

#define COUNTED(name, parameters, arguments) \
    void *__libc_##name parameters;          \
    void *name parameters { return allocations += in_handler, __libc_##name arguments; }
COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *block, size_t size), (block, size))
COUNTED(memalign, (size_t alignment, size_t size), (alignment, size))

static stackrec_kind kind;
static stackrec_labels *labels;
static pthread_barrier_t loaded;
static __typeof__(&stackrec_record_event_slow) record;
static __typeof__(&stackrec_labels_enter) enter;
static __typeof__(&stackrec_labels_leave) leave;
static __typeof__(&stackrec_heap_allocated_slow) allocated;

static void handle(int number, siginfo_t *info, void *ucontext) {
    (void)number, (void)info;
    const int64_t one = 1;
    stackrec_label_scope scope;
    in_handler = 1;
    assert(record(&kind, &one, 1, &(stackrec_event){.ucontext = ucontext}) == STACKREC_OK);
    assert(record(&kind, &one, 0, &(stackrec_event){0}) == STACKREC_ERROR_VALUE_COUNT);
    assert(enter(labels, &scope) == STACKREC_OK);
    assert(record(&kind, &one, 1, &(stackrec_event){.payload = "x", .payload_size = 1}) == STACKREC_OK);
    allocated((uintptr_t)&scope, 8, "Cell");
    assert(leave(&scope) == STACKREC_OK);
    in_handler = 0;
}

void *signalled_thread(void *barrier) {
    if (barrier) pthread_barrier_wait(barrier);
    pthread_attr_t attributes;
    pthread_getattr_np(pthread_self(), &attributes);
    raise(SIGUSR1);
    return NULL;
}

int main(int count, char **paths) {
    pthread_t old, new;
    pthread_key_t key;
    /* From the 32nd key on, setting a value allocates. */
    for (int i = 0; i < 40; i++) pthread_key_create(&key, NULL);
    pthread_barrier_init(&loaded, NULL, 2);
    pthread_create(&old, NULL, signalled_thread, &loaded);
    void *library = dlopen(paths[1], RTLD_LAZY);
    if (!library) return puts(dlerror()), 1;
    for (int i = 2; i < count; i++) assert(dlopen(paths[i], RTLD_NOW));

    stackrec_builder *builder;
    stackrec_recorder *recorder;
    stackrec_profile *profile;
    record = API(stackrec_record_event_slow), allocated = API(stackrec_heap_allocated_slow);
    enter = API(stackrec_labels_enter), leave = API(stackrec_labels_leave);
    API(stackrec_kind_init)(&kind, "signals", &(stackrec_sample_type){"signals", "count"}, 1);
    API(stackrec_labels_new)(&(stackrec_label){"in", "handler", 0}, 1, &labels);
    API(stackrec_builder_new)(&builder);
    API(stackrec_builder_add_kind)(builder, &kind, NULL);
    API(stackrec_builder_add_heap)(builder, 1);
    API(stackrec_builder_set)(builder, STACKREC_SET_RAW_SAMPLES, 100);
    assert(API(stackrec_start)(builder, &recorder) == STACKREC_OK);

    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = handle, .sa_flags = SA_SIGINFO}, NULL);
    pthread_barrier_wait(&loaded);
    pthread_join(old, NULL);
    pthread_create(&new, NULL, signalled_thread, NULL);
    pthread_join(new, NULL);
    printf("%d allocations\n", allocations);

    /* The count does see the C library's allocations. */
    in_handler = 1;
    fopen("/dev/null", "r");
    in_handler = 0;
    assert(allocations > 0);

    API(stackrec_stop)(recorder, &profile);
    return API(stackrec_profile_write_pprof)(profile, "late.pb.gz") + dlclose(library);
}
