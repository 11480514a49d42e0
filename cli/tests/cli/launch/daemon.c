// A daemon that obeys each character of its input, and then says so.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static void *volatile block;

NAMED void in_daemon(void) { block = malloc(1 << 20); }
NAMED void in_child(void) { block = malloc(1 << 20); }
NAMED void in_grandchild(void) { block = malloc(1 << 20); }
NAMED void after_exec(void) { block = malloc(1 << 20); }

int main(int argc, char **argv) {
  if (argc > 1) return after_exec(), 0;
  if (daemon(1, 1)) return 1;
  for (char order = 0; dprintf(1, "%d\n", getpid()), read(0, &order, 1) == 1; wait(NULL)) {
    if (order == 'x') in_daemon(), execl("/", "root", NULL), free(block);
    if (order == 'c' && fork() == 0) {
      in_child();
      if (fork() == 0) in_grandchild(), _exit(0);
      wait(NULL);
      execl("/proc/self/exe", "daemon", "again", NULL);
    }
  }
}
