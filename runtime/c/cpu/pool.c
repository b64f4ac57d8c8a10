#define _GNU_SOURCE
#include "pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Waking a sleeper takes longer than most steps do, so a waiter first spins for this long. */
enum { SPIN_NANOSECONDS = 1000000, SPINS_PER_YIELD = 256 };

/* A counter that threads can wait on. */
typedef struct {
  _Alignas(64) atomic_uint count;
  atomic_int sleepers;
} event;

struct lc_pool {
  event started, passed;
  _Alignas(64) atomic_int arrived;
  atomic_int enrolled;
  int members, running;
  pid_t process;
  lc_job *job; /* NULL tells the threads to end */
  void *argument;
  pthread_t threads[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

int64_t lc_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void announce(event *event) {
  atomic_fetch_add(&event->count, 1);
  if (atomic_load(&event->sleepers))
    syscall(SYS_futex, &event->count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void await_change(event *event, unsigned seen) {
  int64_t deadline = 0;
  do {
    for (int spin = 0; spin < SPINS_PER_YIELD; spin++) {
      if (atomic_load(&event->count) != seen) return;
      relax();
    }
    if (!deadline) deadline = lc_nanoseconds() + SPIN_NANOSECONDS;
    sched_yield(); /* with more threads than CPUs, the one we wait for may need ours */
  } while (lc_nanoseconds() < deadline);

  atomic_fetch_add(&event->sleepers, 1);
  while (atomic_load(&event->count) == seen)
    syscall(SYS_futex, &event->count, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
  atomic_fetch_sub(&event->sleepers, 1);
}

void lc_pool_barrier(lc_pool *pool) {
  unsigned seen = atomic_load(&pool->passed.count);
  if (atomic_fetch_add(&pool->arrived, 1) + 1 < pool->members) {
    await_change(&pool->passed, seen);
  } else {
    atomic_store(&pool->arrived, 0);
    announce(&pool->passed);
  }
}

static void *serve(void *argument) {
  lc_pool *pool = argument;
  int member = atomic_fetch_add(&pool->enrolled, 1) + 1;
  for (unsigned jobs = 0;; jobs++) {
    await_change(&pool->started, jobs);
    if (!pool->job) return NULL;
    pool->job(pool->argument, member);
    lc_pool_barrier(pool);
  }
}

void lc_pool_run(lc_pool *pool, lc_job *job, void *argument) {
  pool->job = job;
  pool->argument = argument;
  announce(&pool->started);
  job(argument, 0);
  lc_pool_barrier(pool);
}

lc_pool *lc_pool_start(int members) {
  lc_pool *pool;
  if (posix_memalign((void **)&pool, 64, sizeof *pool + members * sizeof(pthread_t))) return NULL;
  *pool = (lc_pool){.members = members, .process = getpid()};

  /* The threads inherit a full mask, so that the application's signals never land on them. */
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  while (pool->running < members - 1 &&
         pthread_create(&pool->threads[pool->running], NULL, serve, pool) == 0)
    pool->running++;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);

  if (pool->running == members - 1) return pool;
  lc_pool_stop(pool);
  return NULL;
}

int lc_pool_is_alive(const lc_pool *pool) { return pool->process == getpid(); }

void lc_pool_stop(lc_pool *pool) {
  if (lc_pool_is_alive(pool)) {
    pool->job = NULL;
    announce(&pool->started);
    for (int i = 0; i < pool->running; i++) pthread_join(pool->threads[i], NULL);
  }
  free(pool);
}
