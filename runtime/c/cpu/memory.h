/* Memory on huge pages, where the system has them. Kernels stream through far more than the TLB
 * covers in small pages. */
#ifndef LC_MEMORY_H
#define LC_MEMORY_H

#include <stddef.h>

typedef struct {
  char *start; /* NULL if there is no memory */
  void *base;
  size_t bytes;
} lc_mapping;

lc_mapping lc_map(size_t bytes);
void lc_unmap(lc_mapping mapping);

/* The weights for one more context. All share a copy on huge pages, or else read the file's.
 * NULL if there is no memory for those that are computed at load. */
const char *lc_acquire_weights(void);
void lc_release_weights(void);

#endif
