#define _GNU_SOURCE
#include "memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "program.h"

enum { HUGE_PAGE = 2 << 20, WORTH_A_HUGE_PAGE = HUGE_PAGE / 4 };

lc_mapping lc_map(size_t bytes) {
  size_t total = bytes + 2 * HUGE_PAGE;
  /* An arena for a range of sizes is as large as the largest needs, and most runs touch far less. */
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | (lc_library.is_sized ? MAP_NORESERVE : 0);
  char *base = mmap(NULL, total, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (base == MAP_FAILED) return (lc_mapping){0};
  if (bytes >= WORTH_A_HUGE_PAGE) madvise(base, total, MADV_HUGEPAGE);
  return (lc_mapping){base + -(uintptr_t)base % HUGE_PAGE, base, total};
}

void lc_unmap(lc_mapping mapping) {
  if (mapping.base) munmap(mapping.base, mapping.bytes);
}

static pthread_once_t copied = PTHREAD_ONCE_INIT;
static lc_mapping copy;
static atomic_int users;

/* The file's pages are let go as they are copied, so the weights are never resident twice.
 * They are not read again: the copy lasts until the library is unloaded. */
static void copy_weights(void) {
  size_t bytes = lc_model.weights_end - lc_model.weights;
  size_t loaded = lc_model.loaded_bytes;
  copy = loaded || bytes >= WORTH_A_HUGE_PAGE ? lc_map(loaded + bytes) : (lc_mapping){0};
  if (!copy.start) return;
  copy.start += loaded;
  for (size_t at = 0; at < bytes; at += HUGE_PAGE) {
    size_t piece = bytes - at < HUGE_PAGE ? bytes - at : HUGE_PAGE;
    memcpy(copy.start + at, lc_model.weights + at, piece);
    if (piece == HUGE_PAGE) madvise((char *)lc_model.weights + at, piece, MADV_DONTNEED);
  }
  lc_model.load(&(lc_memory){.weights = copy.start});
}

const char *lc_acquire_weights(void) {
  atomic_fetch_add(&users, 1);
  pthread_once(&copied, copy_weights);
  return copy.start || lc_model.loaded_bytes ? copy.start : lc_model.weights;
}

void lc_release_weights(void) { atomic_fetch_sub(&users, 1); }

/* As a process exits, another of its threads may still be in a run. */
__attribute__((destructor)) static void unload_weights(void) {
  if (!atomic_load(&users)) lc_unmap(copy);
}
