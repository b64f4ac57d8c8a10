/* Steps as a CUDA graph, in which each follows only those that it must. */
#ifndef LC_GRAPH_H
#define LC_GRAPH_H

#include "launch.h"

typedef struct {
  lc_steps steps;
  cu_handle recorded, executable; /* the nodes are the first's, so it lives as long as the second */
  cu_pointer *ports;              /* that the executable has now */
  cu_handle *nodes;               /* for each step; NULL if it is empty */
  cu_handle *predecessors;        /* these two serve while it is recorded */
  int32_t *needed_by;
} lc_graph;

/* Takes the host's memory for a graph of so many steps. False if there is none. */
int lc_graph_create(lc_graph *graph, int32_t steps);
void lc_graph_destroy(lc_graph *graph);

/* With the sizes of the present run. Nothing runs. After a failure the graph is clear. */
model_status lc_graph_record(lc_graph *graph, const lc_launcher *launcher, lc_steps steps);

/* At the sizes that it was recorded with, on the present run's inputs and outputs. */
model_status lc_graph_launch(lc_graph *graph, const lc_launcher *launcher, void *stream);

/* Gives back what is the driver's, so the device's context must be current. */
void lc_graph_clear(lc_graph *graph);

/* Adds a node to the graph that is being `recorded`. See lc_starts_early for `follows_one_step`. */
model_status lc_add_step(lc_graph *graph, const lc_launcher *launcher, const lc_step *step,
                         const cu_handle *predecessors, size_t count, int follows_one_step,
                         cu_handle *node);

/* Ends the recording. `status` is how that went, and after any failure the graph is clear. */
model_status lc_instantiate(lc_graph *graph, model_status status);

#endif
