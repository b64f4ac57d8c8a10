/* A team of threads that does one job at a time. The caller is member 0. */
#ifndef LC_POOL_H
#define LC_POOL_H

#include <stdint.h>

typedef struct lc_pool lc_pool;
typedef void lc_job(void *argument, int member);

/* NULL if the system refuses a thread. */
lc_pool *lc_pool_start(int members);
void lc_pool_stop(lc_pool *pool);

/* False in a forked child, which inherits the pool but none of its threads. */
int lc_pool_is_alive(const lc_pool *pool);

/* Runs the job on every member, and returns when all have finished. */
void lc_pool_run(lc_pool *pool, lc_job *job, void *argument);

/* Within a job: waits for every member to arrive. */
void lc_pool_barrier(lc_pool *pool);

int64_t lc_nanoseconds(void);

#endif
