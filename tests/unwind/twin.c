/* Built with different values of FRAME and NAME: libraries whose instructions lie at the same
 * offsets, but whose rules differ. */
#include <stddef.h>

int NAME;

void twin(void (*call)(void), size_t unused) {
    char bytes[FRAME];
    call();
    __asm__ volatile("" : : "r"(bytes) : "memory");
}
