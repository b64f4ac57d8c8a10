/* A graph is built node by node. Capturing a stream would fail if another thread of the application
 * synchronised the device meanwhile, and so would that thread's call.
 * A graph holds addresses, so when the caller's tensors move, the nodes that touch them are updated. */
#include "graph.h"

#include <stdlib.h>
#include <string.h>

static size_t port_bytes(void) { return lc_model.most_ports * sizeof(cu_pointer); }

int lc_graph_create(lc_graph *graph, int32_t steps) {
  *graph = (lc_graph){
      .ports = calloc(lc_model.most_ports + 1, sizeof *graph->ports),
      .nodes = calloc(steps + 1, sizeof *graph->nodes),
      .predecessors = calloc(steps + 1, sizeof *graph->predecessors),
      .needed_by = calloc(steps + 1, sizeof *graph->needed_by),
  };
  return graph->ports && graph->nodes && graph->predecessors && graph->needed_by;
}

void lc_graph_destroy(lc_graph *graph) {
  free(graph->ports);
  free(graph->nodes);
  free(graph->predecessors);
  free(graph->needed_by);
}

/* The driver lets a graph that is in flight finish before it frees it. */
void lc_graph_clear(lc_graph *graph) {
  if (graph->executable) cu.GraphExecDestroy(graph->executable);
  if (graph->recorded) cu.GraphDestroy(graph->recorded);
  graph->executable = graph->recorded = NULL;
  graph->steps = (lc_steps){0};
}

model_status lc_add_step(lc_graph *graph, const lc_launcher *launcher, const lc_step *step,
                         const cu_handle *predecessors, size_t count, int follows_one_step,
                         cu_handle *node) {
  cu_kernel_call call;
  LC_CHECKED(lc_describe(launcher, step, &call));
  if (!lc_starts_early(step, follows_one_step))
    return LC_CALL(GraphAddKernelNode, node, graph->recorded, count ? predecessors : NULL, count, &call);
  const cu_edge edge = {.from_port = CU_PORT_PROGRAMMATIC, .type = CU_DEPENDENCY_PROGRAMMATIC};
  LC_TRY(GraphAddKernelNode, node, graph->recorded, NULL, 0, &call);
  return LC_CALL(GraphAddDependencies, graph->recorded, predecessors, node, &edge, 1);
}

model_status lc_instantiate(lc_graph *graph, model_status status) {
  if (status == MODEL_OK)
    status = LC_CALL(GraphInstantiateWithFlags, &graph->executable, graph->recorded, 0);
  if (status != MODEL_OK) lc_graph_clear(graph);
  return status;
}

/* Notes that step `by` needs all that step `at` follows, and gives how many of those are new.
 * Steps from before the graph have ended when it starts. */
static int32_t note_needs(lc_graph *graph, int32_t at, int32_t by) {
  int32_t count = 0;
  for (const int32_t *back = graph->steps.first[at].follows; *back; back++) {
    if (*back > at || graph->needed_by[at - *back] == by) continue;
    graph->needed_by[at - *back] = by;
    count++;
  }
  return count;
}

/* An empty step has no node, so those that it follows stand in for it. */
static size_t find_predecessors(lc_graph *graph, int32_t at) {
  size_t count = 0;
  for (int32_t earlier = at - 1, unmet = note_needs(graph, at, at); unmet; earlier--) {
    if (graph->needed_by[earlier] != at) continue;
    unmet--;
    if (graph->nodes[earlier]) graph->predecessors[count++] = graph->nodes[earlier];
    else unmet += note_needs(graph, earlier, at);
  }
  return count;
}

static model_status add_node(lc_graph *graph, const lc_launcher *launcher, int32_t at) {
  const lc_step *step = &graph->steps.first[at];
  graph->nodes[at] = NULL, graph->needed_by[at] = 0;
  if (lc_is_empty(launcher, step)) return MODEL_OK;

  size_t count = find_predecessors(graph, at);
  return lc_add_step(graph, launcher, step, graph->predecessors, count, count == 1, &graph->nodes[at]);
}

model_status lc_graph_record(lc_graph *graph, const lc_launcher *launcher, lc_steps steps) {
  lc_graph_clear(graph);
  LC_TRY(GraphCreate, &graph->recorded, 0);
  graph->steps = steps;
  memcpy(graph->ports, launcher->ports, port_bytes());
  model_status status = MODEL_OK;
  for (int32_t at = 0; at < steps.count && status == MODEL_OK; at++)
    status = add_node(graph, launcher, at);
  return lc_instantiate(graph, status);
}

static int has_moved(const lc_step *step, const cu_pointer *before, const cu_pointer *now) {
  for (int i = 0; i < step->argument_count; i++) {
    const lc_argument *argument = &step->arguments[i];
    int is_port = argument->kind == LC_INPUT || argument->kind == LC_OUTPUT;
    if (is_port && before[argument->port] != now[argument->port]) return 1;
  }
  return 0;
}

/* The driver leaves the launches that are in flight as they were. */
static model_status update_nodes(lc_graph *graph, const lc_launcher *launcher) {
  for (int32_t at = 0; at < graph->steps.count; at++) {
    const lc_step *step = &graph->steps.first[at];
    if (!graph->nodes[at] || !has_moved(step, graph->ports, launcher->ports)) continue;
    cu_kernel_call call;
    LC_CHECKED(lc_describe(launcher, step, &call));
    LC_TRY(GraphExecKernelNodeSetParams, graph->executable, graph->nodes[at], &call);
  }
  return MODEL_OK;
}

model_status lc_graph_launch(lc_graph *graph, const lc_launcher *launcher, void *stream) {
  if (memcmp(graph->ports, launcher->ports, port_bytes())) {
    model_status status = update_nodes(graph, launcher);
    if (status != MODEL_OK) {
      memset(graph->ports, 0, port_bytes()); /* some nodes have moved, so next time all must */
      return status;
    }
    memcpy(graph->ports, launcher->ports, port_bytes());
  }
  return LC_CALL(GraphLaunch, graph->executable, stream);
}
