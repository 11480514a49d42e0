// Keeps 8 MiB, holds 300 MiB and 20,000 small blocks for an instant, and then keeps 16 MiB more.
// With the argument "killed" it is then killed, and with "wait" it first waits for a line of input.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))
#define SMALL_BLOCKS 20000

static void *volatile kept, *volatile large, *volatile small[SMALL_BLOCKS];

NAMED void before(void) { kept = malloc(8 << 20); }
NAMED void spike(void) { large = malloc(300 << 20); }
NAMED void many(int i) { small[i] = malloc(4000); }
NAMED void after(void) { kept = malloc(16 << 20); }

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  if (strcmp(mode, "wait") == 0) {
    if (fork() != 0) return 0;
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
    // Recording pauses for an `exec` that fails, and `--pid` then attaches again.
    before(), free(kept);
    execl("/", "root", NULL);
  }
  before();
  for (int i = 0; i < SMALL_BLOCKS; i++) many(i);
  spike();
  free(large);
  for (int i = 0; i < SMALL_BLOCKS; i++) free(small[i]);
  after();
  if (strcmp(mode, "killed") == 0) sleep(1), raise(SIGKILL);
}
