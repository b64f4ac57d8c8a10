/* The graphs of steps that have run more than once at the same sizes. */
#ifndef LC_GRAPH_CACHE_H
#define LC_GRAPH_CACHE_H

#include "graph.h"

typedef struct lc_graph_cache lc_graph_cache;

/* NULL if there is no memory. All of its own that it will need is taken here. */
lc_graph_cache *lc_graph_cache_create(void);

/* Destroys its graphs, so the device's context must be current. */
void lc_graph_cache_clear(lc_graph_cache *cache);

/* The cache may be NULL. */
void lc_graph_cache_destroy(lc_graph_cache *cache);

/* Puts the steps on a stream, as graphs where it can. */
model_status lc_launch_cached(lc_graph_cache *cache, const lc_launcher *launcher, lc_steps steps,
                              void *stream);

#endif
