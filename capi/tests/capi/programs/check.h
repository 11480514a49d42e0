#include <stack_recorder.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                   \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, stackrec_last_error()); \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)
#define OK(call) CHECK((call) == STACKREC_OK)
#define FAILS(status, call) CHECK((call) == STACKREC_ERROR_##status)
#define SAYS(status, words, call) \
    CHECK((call) == STACKREC_ERROR_##status && strstr(stackrec_last_error(), words))

static inline int64_t total(const stackrec_profile *profile, const char *sample_type) {
    int64_t sum;
    OK(stackrec_profile_total(profile, sample_type, &sum));
    return sum;
}
