#define _GNU_SOURCE
#include "cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

/* How many of two numbers a file starts with. */
static int scan(const char *folder, const char *name, long long *first, long long *second) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) return 0;
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int count = fscanf(file, "%lld %lld", first, second);
  fclose(file);
  return count;
}

/* One group's quota in whole CPUs, by either version of cgroups; 0 if it has none. */
static long long quota_of(const char *folder) {
  long long quota, period, unused;
  int is_known = scan(folder, "cpu.max", &quota, &period) == 2 ||
                 (scan(folder, "cpu.cfs_quota_us", &quota, &unused) == 1 &&
                  scan(folder, "cpu.cfs_period_us", &period, &unused) == 1);
  return is_known && quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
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

int lc_usable_cpus(const char *root) {
  cpu_set_t set;
  int cpus = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;

  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *groups = fopen(line, "re");
  while (groups && fgets(line, sizeof line, groups)) { /* such as 4:cpu,cpuacct:/a/b or 0::/a/b */
    line[strcspn(line, "\n")] = 0;
    const char *group = strstr(line, ":/");
    if (!group) continue;
    if (group > line && group[-1] == ':') cpus = within_quotas(cpus, root, "/sys/fs/cgroup", group + 1);
    else if (strstr(line, ":cpu:") || strstr(line, ":cpu,") || strstr(line, ",cpu:"))
      cpus = within_quotas(cpus, root, "/sys/fs/cgroup/cpu", group + 1);
  }
  if (groups) fclose(groups);
  return cpus;
}
