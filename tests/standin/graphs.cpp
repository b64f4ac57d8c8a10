// Building graphs, and running their nodes in the order most likely to show a missing edge.
#include <set>
#include <span>

#include "calls.h"

namespace {

using Nodes = std::vector<Node>;

Graph &capture_of(Handle stream) {
  if (!state.stream(stream).capture) fail(ILLEGAL_STATE, "the stream is not being captured");
  return *state.stream(stream).capture;
}

Nodes without_edge(Nodes nodes, size_t number) {
  for (Node &node : nodes) {
    if (number <= node.predecessors.size()) {
      node.predecessors.erase(node.predecessors.begin() + (number - 1));
      break;
    }
    number -= node.predecessors.size();
  }
  return nodes;
}

// Of the nodes that are ready, the one that was added last goes first.
void run(const Nodes &nodes, const std::map<size_t, std::shared_ptr<Moment>> &moments, Past &past,
         uint32_t awaited) {
  std::vector<std::vector<size_t>> successors(nodes.size());
  std::vector<size_t> missing(nodes.size());
  std::vector<Past> pasts(nodes.size(), past);
  std::set<size_t> ready;
  for (size_t at = 0; at < nodes.size(); at++) {
    for (size_t earlier : nodes[at].predecessors) successors[earlier].push_back(at);
    if (!(missing[at] = nodes[at].predecessors.size())) ready.insert(at);
  }
  while (!ready.empty()) {
    size_t at = ready.extract(--ready.end()).value();
    state.perform(nodes[at].task, pasts[at], awaited);
    if (moments.count(at)) *moments.at(at) = {pasts[at], state.nanoseconds};
    past.merge(pasts[at]);
    for (size_t later : successors[at]) {
      pasts[later].merge(pasts[at]);
      if (--missing[later] == 0) ready.insert(later);
    }
  }
}

}  // namespace

size_t Graph::index_of(const void *node) const {
  size_t at = std::ranges::find(nodes, node, &Node::handle) - nodes.begin();
  if (at == nodes.size()) fail(INVALID_VALUE, "a dependency is of another graph");
  return at;
}

void *Graph::add(Task task, const void *const *predecessors, size_t count) {
  static uintptr_t handles = 0;
  Node node{Handle(++handles), std::move(task)};
  for (const void *handle : std::span(predecessors, count)) {
    size_t at = index_of(handle);
    if (std::ranges::count(node.predecessors, at)) fail(INVALID_VALUE, "a dependency is repeated");
    node.predecessors.push_back(at);
  }
  nodes.push_back(std::move(node));
  return Handle(handles);
}

// A line for each node: its kernel, whether its edge is programmatic, and the nodes that it follows.
EXPORT const char *standin_latest_graph() {
  static std::string text;
  std::lock_guard guard(state.lock);
  std::ostringstream lines;
  for (const Node &node : state.latest_graph ? *state.latest_graph : Nodes()) {
    lines << (node.task.kernel.empty() ? "-" : node.task.kernel) << ' ' << node.task.is_dependent;
    for (size_t earlier : node.predecessors) lines << ' ' << earlier;
    lines << '\n';
  }
  return (text = lines.str()).c_str();
}

CALL(cuStreamBeginCapture_v2, (Handle stream, int), {
  if (uintptr_t(stream) <= 1) fail(CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  state.idle_queue(stream);
  state.stream(stream).capture.emplace();
})

RELEASE(cuStreamEndCapture, (Handle stream, Handle *graph), {
  Nodes nodes = std::move(capture_of(stream).nodes);
  state.stream(stream).capture.reset();
  may_fail();
  state.create<Graph>(graph).nodes = std::move(nodes);
})

CALL(cuGraphCreate, (Handle *graph, unsigned), { state.create<Graph>(graph); })

CALL(cuGraphAddEventRecordNode, (Handle *node, Handle graph, const Handle *predecessors, size_t count,
                                 Handle event), {
  state.find<Event>(event);
  *node = state.find<Graph>(graph).add({.event = event}, predecessors, count);
})

// It knows only a programmatic edge that is a node's one edge.
CALL(cuGraphAddDependencies_v2, (Handle handle, const Handle *from, const Handle *to,
                                 const uint64_t *edge, size_t count), {
  constexpr uint64_t PROGRAMMATIC = 0x010001;  // as the port that it leaves, and as its type
  Graph &graph = state.find<Graph>(handle);
  if (count != 1 || !edge || *edge != PROGRAMMATIC) fail(INVALID_VALUE, "the edge is not programmatic");
  size_t earlier = graph.index_of(*from);
  Node &node = graph.nodes[graph.index_of(*to)];
  if (graph.nodes[earlier].task.kernel.empty() || node.task.kernel.empty() ||
      !node.predecessors.empty() || state.settings.capability < 90)
    fail(INVALID_VALUE, node.task.kernel, " cannot have a programmatic edge");
  node.predecessors = {earlier}, node.task.is_dependent = true;
})

CALL(cuGraphInstantiateWithFlags, (Handle *handle, Handle graph, uint64_t), {
  auto nodes = std::make_shared<Nodes>(state.find<Graph>(graph).nodes);
  if (state.memory.used(state.context().device) >= state.settings.memory)
    fail(OUT_OF_MEMORY, "there is no room for a graph");
  GraphExec &executable = state.create<GraphExec>(handle);
  executable.source = graph, executable.nodes = nodes;
})

CALL(cuGraphUpload, (Handle graph, Handle stream), {
  state.find<GraphExec>(graph), state.idle_queue(stream);
})

CALL(cuGraphLaunch, (Handle graph, Handle stream), {
  Queue &queue = state.idle_queue(stream);
  auto nodes = state.latest_graph = state.find<GraphExec>(graph).nodes;
  if (int edge = state.settings.dropped_edge)
    nodes = std::make_shared<Nodes>(without_edge(*nodes, edge));
  std::map<size_t, std::shared_ptr<Moment>> moments;
  for (size_t at = 0; at < nodes->size(); at++)
    if (const void *event = (*nodes)[at].task.event) moments[at] = state.mark_next(event, stream);
  queue.push([=, awaited = state.operations](Past &past) { run(*nodes, moments, past, awaited); });
})

RELEASE(cuGraphDestroy, (Handle graph), { state.destroy<Graph>(graph); })
RELEASE(cuGraphExecDestroy, (Handle graph), { state.destroy<GraphExec>(graph); })
