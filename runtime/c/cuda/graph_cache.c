/* Recording a graph costs more than launching its steps, so that waits until their sizes come a
 * second time. It takes the place of the least recently used graph, unless that one was used in
 * between: a cycle of more sizes than there are places then keeps some graphs, and does not record
 * each in turn for nothing. */
#include "graph_cache.h"

#include <stdlib.h>
#include <string.h>

enum { GRAPHS = 64, SIGHTINGS = 256 };

typedef struct {
  lc_graph graph;
  uint64_t hash, time; /* of its latest use */
  int64_t *values;     /* of the run that recorded it */
} cached_graph;

/* Steps that were launched one by one. If two share a hash, a graph is merely recorded early. */
typedef struct {
  uint64_t hash, time;
} sighting;

struct lc_graph_cache {
  uint64_t time;
  cached_graph graphs[GRAPHS];
  sighting sightings[SIGHTINGS];
  int64_t values[];
};

lc_graph_cache *lc_graph_cache_create(void) {
  size_t count = lc_library.value_count;
  lc_graph_cache *cache = calloc(1, sizeof *cache + GRAPHS * count * sizeof *cache->values);
  for (int i = 0; cache && i < GRAPHS; i++) {
    cache->graphs[i].values = cache->values + i * count;
    if (!lc_graph_create(&cache->graphs[i].graph, lc_model.most_steps)) {
      lc_graph_cache_destroy(cache);
      return NULL;
    }
  }
  return cache;
}

void lc_graph_cache_clear(lc_graph_cache *cache) {
  for (int i = 0; i < GRAPHS; i++) lc_graph_clear(&cache->graphs[i].graph);
}

void lc_graph_cache_destroy(lc_graph_cache *cache) {
  for (int i = 0; cache && i < GRAPHS; i++) lc_graph_destroy(&cache->graphs[i].graph);
  free(cache);
}

static uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
  return hash ^ hash >> 32;
}

/* Only the values that the steps are launched with count, here and below. */
static uint64_t hash_of(lc_steps steps, const int64_t *values) {
  uint64_t hash = mixed(mixed(1, steps.first - lc_model.steps), steps.count);
  for (const lc_step *step = steps.first; step < steps.first + steps.count; step++)
    for (const int32_t *slot = step->slots; *slot; slot++) hash = mixed(hash, values[*slot]);
  return hash;
}

static int holds(const cached_graph *place, lc_steps steps, const int64_t *values) {
  if (place->graph.steps.first != steps.first || place->graph.steps.count != steps.count) return 0;
  for (const lc_step *step = steps.first; step < steps.first + steps.count; step++)
    for (const int32_t *slot = step->slots; *slot; slot++)
      if (place->values[*slot] != values[*slot]) return 0;
  return 1;
}

/* Notes that a hash is seen now, and gives the time when it was last seen, or 0. */
static uint64_t sight(lc_graph_cache *cache, uint64_t hash) {
  sighting *place = cache->sightings;
  for (sighting *other = place; other < cache->sightings + SIGHTINGS; other++)
    if (place->hash != hash && (other->hash == hash || other->time < place->time)) place = other;
  uint64_t before = place->hash == hash ? place->time : 0;
  *place = (sighting){hash, cache->time};
  return before;
}

static model_status record(cached_graph *place, const lc_launcher *launcher, lc_steps steps,
                           uint64_t hash) {
  place->hash = hash, place->time = 0;
  LC_CHECKED(lc_graph_record(&place->graph, launcher, steps));
  memcpy(place->values, launcher->run->values, lc_library.value_count * sizeof *place->values);
  return MODEL_OK;
}

static model_status replay(lc_graph_cache *cache, cached_graph *place, const lc_launcher *launcher,
                           void *stream) {
  place->time = cache->time;
  return lc_graph_launch(&place->graph, launcher, stream);
}

static model_status launch_repeatable(lc_graph_cache *cache, const lc_launcher *launcher,
                                      lc_steps steps, void *stream) {
  const int64_t *values = launcher->run->values;
  uint64_t hash = hash_of(steps, values);
  cache->time++;
  cached_graph *oldest = cache->graphs;
  for (cached_graph *place = cache->graphs; place < cache->graphs + GRAPHS; place++) {
    if (place->hash == hash && holds(place, steps, values))
      return replay(cache, place, launcher, stream);
    if (place->time < oldest->time) oldest = place;
  }
  if (sight(cache, hash) > oldest->time) {
    model_status status = record(oldest, launcher, steps, hash);
    if (status == MODEL_OK) return replay(cache, oldest, launcher, stream);
    if (status != MODEL_OUT_OF_DEVICE_MEMORY) return status; /* a run can do without a graph */
  }
  return lc_launch(launcher, steps, stream);
}

model_status lc_launch_cached(lc_graph_cache *cache, const lc_launcher *launcher, lc_steps steps,
                              void *stream) {
  const lc_step *end = steps.first + steps.count;
  for (lc_steps part = {steps.first, 0}; (part.first += part.count) < end;) {
    int32_t is_volatile = part.first->is_volatile;
    part.count = 1;
    while (part.first + part.count < end && part.first[part.count].is_volatile == is_volatile)
      part.count++;
    if (is_volatile || part.count == 1) LC_CHECKED(lc_launch(launcher, part, stream));
    else LC_CHECKED(launch_repeatable(cache, launcher, part, stream));
  }
  return MODEL_OK;
}
