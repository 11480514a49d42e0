// Finds the profiler's threads from inside the program.
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// How many threads have a name that begins so. `last` gets the ID of the last of them.
static int count_threads(const char *prefix, int *last) {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) {
    char path[300], name[32];
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
    FILE *file = fopen(path, "r");
    if (!file) continue;
    if (fgets(name, sizeof name, file) && strncmp(name, prefix, strlen(prefix)) == 0)
      count++, *last = atoi(task->d_name);
    fclose(file);
  }
  closedir(tasks);
  return count;
}
