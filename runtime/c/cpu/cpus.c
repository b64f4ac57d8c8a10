#define _GNU_SOURCE
#include "cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The number in a field of a file's first line, or 0. It is read by hand because glibc 2.38 gives
 * scanf and strtol new names, which older ones lack. */
static long long number_in(const char *folder, const char *name, int field) {
  char line[64], *rest = line;
  FILE *file = open_in(folder, name);
  if (!file) return 0;
  if (!fgets(line, sizeof line, file)) rest = NULL;
  fclose(file);
  while (field--) strsep(&rest, " ");
  long long number = 0;
  for (; rest && *rest >= '0' && *rest <= '9' && number < LLONG_MAX / 100; rest++)
    number = 10 * number + (*rest - '0');
  return number;
}

/* One group's quota in whole CPUs, by either version of cgroups; 0 if it has none. */
static long long quota_of(const char *folder) {
  long long quota = number_in(folder, "cpu.max", 0), period = number_in(folder, "cpu.max", 1);
  if (!period) {
    quota = number_in(folder, "cpu.cfs_quota_us", 0);
    period = number_in(folder, "cpu.cfs_period_us", 0);
  }
  return period ? (quota + period - 1) / period : 0;
}

/* A group is held to the quota of every group above it too. */
static int within_quotas(int cpus, const char *root, const char *mount, const char *group) {
  char folder[PATH_MAX];
  if (snprintf(folder, sizeof folder, "%s%s%s/", root, mount, group) >= PATH_MAX) return cpus;
  for (char *end; (end = strrchr(folder + strlen(root) + strlen(mount), '/'));) {
    *end = 0;
    long long quota = quota_of(folder);
    if (quota && quota < cpus) cpus = quota;
  }
  return cpus;
}

static int names_cpu(char *list) {
  for (char *item; (item = strsep(&list, ","));)
    if (strcmp(item, "cpu") == 0) return 1;
  return 0;
}

/* mountinfo writes a space in a path as \040, and the like. */
static char *unescaped(char *path) {
  char *to = path;
  for (const char *from = path; *from; from++) {
    int is_octal = *from == '\\' && strspn(from + 1, "01234567") >= 3;
    *to++ = is_octal ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0') : *from;
    if (is_octal) from += 3;
  }
  *to = 0;
  return path;
}

/* What follows `top` in a path, or NULL if the path is not under it. */
static const char *below(const char *top, const char *path) {
  size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
  if (strncmp(path, top, length) != 0) return NULL;
  path += length;
  return (*path == 0 || *path == '/') && !strstr(path, "/..") ? path : NULL;
}

/* A hierarchy may be mounted anywhere, and a container often sees only a branch of it. A line is:
 * id, parent, device, branch, mount point, options, any tags, "-", type, source, options. */
static int within_group(int cpus, const char *root, int is_unified, const char *group) {
  FILE *mounts = open_in(root, "proc/self/mountinfo");
  if (!mounts) return cpus;
  char *line = NULL;
  for (size_t size = 0; getline(&line, &size, mounts) > 0;) {
    char *head = line, *tail = strstr(line, " - ");
    if (!tail) continue;
    *tail = 0;
    tail += strlen(" - ");
    for (int skipped = 0; skipped < 3; skipped++) strsep(&head, " ");
    char *branch = strsep(&head, " "), *mount = strsep(&head, " "), *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (!mount || strcmp(type, is_unified ? "cgroup2" : "cgroup") != 0) continue;
    if (!is_unified && !names_cpu(strsep(&tail, "\n"))) continue;
    const char *within = below(unescaped(branch), group);
    if (within) cpus = within_quotas(cpus, root, unescaped(mount), within);
  }
  free(line);
  fclose(mounts);
  return cpus;
}

/* The kernel refuses a mask smaller than its own, and a cpu_set_t holds only 1,024 CPUs. */
static int affinity_count(void) {
  for (int cpus = CPU_SETSIZE; cpus <= 64 * CPU_SETSIZE; cpus *= 2) {
    cpu_set_t sets[cpus / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
  }
  return 1;
}

int lc_usable_cpus(const char *root) {
  int cpus = affinity_count();
  FILE *groups = open_in(root, "proc/self/cgroup");
  if (!groups) return cpus;
  char *line = NULL; /* such as 4:cpu,cpuacct:/a/b or 0::/a/b */
  for (size_t size = 0; getline(&line, &size, groups) > 0;) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
    if (!group) continue;
    int is_unified = !*controllers;
    if (is_unified || names_cpu(controllers)) cpus = within_group(cpus, root, is_unified, group);
  }
  free(line);
  fclose(groups);
  return cpus;
}
