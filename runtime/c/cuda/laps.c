/* The events are nodes of a graph, since on a stream they would time how fast the host launches. */
#include "laps.h"

#include <stdlib.h>

#include "graph.h"

/* Where the lap that starts at a step ends. */
static int32_t end_of(lc_steps steps, const lc_lap *laps, int32_t start) {
  int32_t end = start + 1;
  while (end < steps.count && !laps[end].is_marked) end++;
  return end;
}

/* One chain, in which each step that has an event follows it. The last event follows them all. */
static model_status add_laps(lc_graph *graph, const lc_launcher *launcher, lc_steps steps,
                             const cu_handle *events) {
  cu_handle last, node;
  LC_TRY(GraphAddEventRecordNode, &last, graph->recorded, NULL, 0, events[0]);
  for (int32_t at = 0, follows_one_step = 0; at < steps.count; at++) {
    if (!lc_is_empty(launcher, &steps.first[at])) {
      LC_CHECKED(lc_add_step(graph, launcher, &steps.first[at], &last, 1, follows_one_step, &node));
      last = node, follows_one_step = 1;
    }
    if (events[at + 1]) {
      LC_TRY(GraphAddEventRecordNode, &node, graph->recorded, &last, 1, events[at + 1]);
      last = node, follows_one_step = 0;
    }
  }
  return MODEL_OK;
}

static model_status measure(const lc_launcher *launcher, lc_steps steps, lc_lap *laps, int may_repeat,
                            void *stream, cu_handle *events, lc_graph *graph) {
  for (int32_t at = 0; at <= steps.count; at++)
    if (at == 0 || at == steps.count || laps[at].is_marked) LC_TRY(EventCreate, &events[at], 0);
  LC_TRY(GraphCreate, &graph->recorded, 0);
  LC_CHECKED(lc_instantiate(graph, add_laps(graph, launcher, steps, events)));

  if (may_repeat) LC_TRY(GraphLaunch, graph->executable, stream);
  else LC_TRY(GraphUpload, graph->executable, stream);
  LC_TRY(GraphLaunch, graph->executable, stream);
  LC_TRY(StreamSynchronize, stream);

  for (int32_t start = 0, end; start < steps.count; start = end) {
    end = end_of(steps, laps, start);
    float milliseconds;
    LC_TRY(EventElapsedTime, &milliseconds, events[start], events[end]);
    laps[start].milliseconds += milliseconds;
    laps[start].count++;
  }
  return MODEL_OK;
}

model_status lc_time(const lc_launcher *launcher, lc_steps steps, lc_lap *laps, int may_repeat,
                     void *stream) {
  cu_handle *events = calloc(steps.count + 1, sizeof *events); /* before each step, and after all */
  if (!events) return MODEL_OUT_OF_MEMORY;
  lc_graph graph = {0};
  model_status status = measure(launcher, steps, laps, may_repeat, stream, events, &graph);
  lc_graph_clear(&graph);
  for (int32_t at = 0; at <= steps.count; at++)
    if (events[at]) cu.EventDestroy(events[at]);
  free(events);
  return status;
}
