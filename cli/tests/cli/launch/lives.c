// What processes do to themselves. The first argument names a life, which leaves a block in `before`
// and, if it gets that far, one in `after`.
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "threads.h"

#define NAMED __attribute__((noinline))
#define LIFE(name) if (strcmp(argv[1], name) == 0)
#define SELF "/proc/self/exe"
#define NOBODY 65534

static void *volatile block;
static volatile sig_atomic_t signals;

NAMED void before(void) { block = malloc(1 << 20); }
NAMED void after(void) { block = malloc(1 << 20); }

NAMED void *spin(void *unused) {
  for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
    for (volatile int i = 0; i < 100000; i++) {}
  return unused;
}

static void count(int signal) { signals += signal > 0; }
static void leave(int signal) { _exit(signal); }

static void *outlive_main(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  after();
  return NULL;
}

static void *restart_after_main(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  int most = 0, last;
  for (int i = 0; i < 10; i++) {
    execl("/", "root", NULL);
    int watchers = count_threads("stackrec-last", &last);
    if (watchers > most) most = watchers;
  }
  printf("spare watchers: %d\n", most > 1 ? most - 1 : 0);
  after();
  return NULL;
}

static void *linger_after_main(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  usleep(300000);
  after();
  return NULL;
}

static void end_main_thread(void *(*survivor)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, survivor, (void *)pthread_self());
  printf("still in the buffer");
  pthread_exit(NULL);
}

static void await_child(void) {
  int status;
  assert(wait(&status) > 0);
  printf("child %d\n", status);
}

static void list_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  for (struct dirent *entry; (entry = readdir(folder));) printf("%s ", entry->d_name);
  closedir(folder);
}

int main(int argc, char **argv) {
  char *again[] = {"lives", "echo", "again", NULL};
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  LIFE("echo") {
    for (int i = 0; i < argc; i++) puts(argv[i]);
    list_descriptors();
    after();
    return 4;
  }
  before();

  LIFE("_exit") _exit(5);
  LIFE("quick_exit") quick_exit(6);
  LIFE("_exit in a handler") signal(SIGUSR1, leave), raise(SIGUSR1);
  LIFE("crash") sleep(2), *(volatile int *)NULL = 0;
  LIFE("kill") sleep(2), raise(SIGKILL);
  LIFE("brief children") {
    for (int i = 0; i < 10; i++) {
      if (fork() == 0) after(), usleep(70000), raise(SIGKILL);
      await_child();
    }
    return 0;
  }
  LIFE("end of the main thread") end_main_thread(outlive_main);
  LIFE("restarts after the main thread") end_main_thread(restart_after_main);
  LIFE("long after the main thread") end_main_thread(linger_after_main);
  LIFE("end of the main thread after chroot") {
    // `pthread_exit` needs this library, which the new root lacks.
    dlopen("libgcc_s.so.1", RTLD_NOW);
    after();
    printf("%d\n", chroot("."));
    end_main_thread(outlive_main);
  }

  LIFE("close") {
    list_descriptors();
    closefrom(3);
    int own = memfd_create("own", 0);
    // Every number means the program's file for a while, and nothing else may write to it.
    for (int number = 4; number < 600; number++) dup2(own, number);
    usleep(300000);
    printf("%d %ld\n", own, (long)lseek(own, 0, SEEK_END));
  }
  LIFE("setuid") {
    printf("%d\n", setuid(NOBODY));
    fflush(stdout);
    if (fork() == 0) after(), exit(0);
    await_child();
    return 0;
  }
  LIFE("setuid and exec") setuid(NOBODY), execv(SELF, again);
  LIFE("keep capabilities") {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    syscall(SYS_capget, &header, sets);
    prctl(PR_SET_KEEPCAPS, 1);
    printf("%d ", setresuid(NOBODY, NOBODY, NOBODY));
    syscall(SYS_capset, &header, sets);
    printf("%d\n", setresgid(NOBODY, NOBODY, NOBODY));
  }
  LIFE("chroot") printf("%d\n", chroot("."));
  LIFE("unshare") printf("%d\n", unshare(CLONE_NEWUSER));

  LIFE("default signals") {
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    // Two calls make two stacks, even where every interrupt lands on one instruction.
    spin(NULL);
    spin(NULL);
  }
  LIFE("ignore signals, and then not") {
    for (int number = SIGRTMAX - 6; number <= SIGRTMAX; number++) signal(number, SIG_IGN);
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    spin(NULL);
  }
  LIFE("signals in a child of vfork") {
    if (vfork() == 0) {
      for (int number = SIGRTMIN; number <= SIGRTMAX; number++) signal(number, SIG_IGN);
      _exit(0);
    }
    await_child();
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    spin(NULL);
  }
  LIFE("handle signals") {
    for (int number = SIGRTMAX - 6; number <= SIGRTMAX; number++) signal(number, count);
    spin(NULL);
    printf("%d signals\n", signals);
  }
  LIFE("block signals") {
    sigset_t all;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    pthread_create(&thread, NULL, spin, NULL);
    pthread_join(thread, NULL);
    printf("%d pending\n", sigtimedwait(&all, NULL, &(struct timespec){0, 0}));
  }

  LIFE("fork") {
    if (fork() == 0) list_descriptors(), after(), exit(3);
    return await_child(), 0;
  }
  LIFE("vfork") {
    if (vfork() == 0) execv("/missing", again), execv(SELF, again), _exit(1);
    return await_child(), 0;
  }
  LIFE("posix_spawn") {
    posix_spawn(NULL, SELF, NULL, NULL, again, environ);
    return await_child(), 0;
  }
  LIFE("execl") execl(SELF, "lives", "echo", "3", "4", "5", "6", "7", "8", "9", "10", NULL);
  LIFE("execlp") execlp(SELF, "lives", "echo", NULL);
  LIFE("execle") execle(SELF, "lives", "echo", "3", "4", "5", "6", "7", NULL, environ);
  LIFE("fexecve") fexecve(open(SELF, O_RDONLY | O_CLOEXEC), again, environ);
  LIFE("failed exec") {
    printf("%d ", execl("/", "root", "2", "3", "4", "5", "6", "7", "8", "9", NULL));
    printf("%s\n", strerror(errno));
  }

  LIFE("dlopen") {
    void (*run)(void) = dlsym(dlopen(argv[2], RTLD_NOW), "run");
    // Until the collector has seen a library, its frames have no names.
    usleep(500000);
    run();
  }
  after();
}
