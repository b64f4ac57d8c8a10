#ifndef LC_CPUS_H
#define LC_CPUS_H

/* The CPUs that the process may keep busy, by its affinity and by its cgroups' quotas. /proc and
 * the cgroups are looked for under `root`, which is "" but in tests. */
int lc_usable_cpus(const char *root);

#endif
