/* While one thread panics, Rust's standard library asks each thread's own storage whether it is the
 * one. In a shared library that calls __tls_get_addr, which may lock and allocate, and so must not
 * happen in the sampler's signal handlers. The arguments are the addresses in the library's file of
 * the count of panics and of stackrec_start. */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <time.h>

static __thread volatile int lookups;
static void *(*real)(void *);

void *__tls_get_addr(void *index) {
    lookups++;
    if (!real) real = (void *(*)(void *))dlsym(RTLD_NEXT, "__tls_get_addr");
    return real(index);
}

int main(int count, char **addresses) {
    CHECK(count == 3);
    char *bias = (char *)dlsym(RTLD_NEXT, "stackrec_start") - strtoul(addresses[2], NULL, 16);
    volatile size_t *panics = (size_t *)(bias + strtoul(addresses[1], NULL, 16));

    stackrec_builder *builder;
    stackrec_recorder *recorder;
    stackrec_profile *profile;
    OK(stackrec_builder_new(&builder));
    OK(stackrec_builder_add_cpu(builder, 1000000));
    OK(stackrec_start(builder, &recorder));
    CHECK(lookups > 0 && *panics == 0);

    *panics = 1, lookups = 0;
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;) {}
    *panics = 0;
    printf("%d lookups\n", lookups);

    OK(stackrec_stop(recorder, &profile));
    OK(stackrec_profile_write_pprof(profile, "mid_panic.pb.gz"));
    return 0;
}
