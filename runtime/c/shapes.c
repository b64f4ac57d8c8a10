#include "shapes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { RUN_COUNT_SLOT = 1 };

int lc_run_create(lc_run *run, model_context *context) {
  *run = (lc_run){.context = context};
  run->values = calloc(lc_library.value_count, sizeof *run->values);
  run->ports = calloc(lc_info.input_count + lc_info.output_count + 1, sizeof *run->ports);
  return run->values && run->ports;
}

void lc_run_destroy(lc_run *run) {
  free(run->values);
  free(run->ports);
}

model_status lc_refuse(lc_run *run, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(run->problem, sizeof run->problem, format, arguments);
  va_end(arguments);
  return MODEL_BAD_SHAPE;
}

int64_t lc_floor_div(int64_t a, int64_t b) {
  return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}

static int64_t size_of(const lc_run *run, const lc_dim *dim) {
  return dim->offset + dim->step * run->values[dim->slot];
}

static model_status refuse_range(lc_run *run, const char *input, int axis, long long given,
                                 const lc_dim *dim) {
  if (dim->low == dim->high)
    return lc_refuse(run, "axis %d of input '%s' is %lld, and must be %lld", axis, input, given,
                     (long long)dim->low);
  return lc_refuse(run,
                   "axis %d of input '%s' is %lld, and must be from %lld to %lld in steps of %lld. "
                   "Compile the model for it with --shape",
                   axis, input, given, (long long)dim->low, (long long)dim->high, (long long)dim->step);
}

/* A size is below 0 until an input gives it. The batch axis is the pieces' affair. */
static model_status bind(lc_run *run, const lc_entry *entry, const int64_t *const *shapes) {
  for (int i = 0; i < entry->input_count; i++)
    for (int axis = 0; axis < entry->inputs[i].rank; axis++)
      if (entry->inputs[i].dims[axis].slot) run->values[entry->inputs[i].dims[axis].slot] = -1;

  for (int i = 0; i < entry->input_count; i++) {
    const model_tensor *tensor = lc_info.inputs[i];
    for (int axis = 0; axis < tensor->rank; axis++) {
      const lc_dim *dim = &entry->inputs[i].dims[axis];
      int64_t given = shapes[i][axis], *value = &run->values[dim->slot];
      if (axis == tensor->batch_axis) continue;
      if (given < dim->low || given > dim->high || (given - dim->offset) % dim->step)
        return refuse_range(run, tensor->name, axis, given, dim);
      if (*value < 0) *value = (given - dim->offset) / dim->step;
      if (size_of(run, dim) != given)
        return lc_refuse(run, "axis %d of input '%s' is %lld, and an earlier input makes %s %lld",
                         axis, tensor->name, (long long)given, dim->name, (long long)size_of(run, dim));
    }
  }
  return MODEL_OK;
}

static void measure(lc_run *run, const lc_entry *entry) {
  for (int i = 0; i < entry->input_count + entry->output_count; i++) {
    int at = i - entry->input_count;
    const model_tensor *tensor = at < 0 ? lc_info.inputs[i] : lc_info.outputs[at];
    lc_port *port = &run->ports[i];
    *port = at < 0 ? entry->inputs[i] : entry->outputs[at];
    port->bytes = port->item_bytes;
    port->runs = tensor->batch_axis >= 0;
    for (int axis = 0; axis < port->rank; axis++) {
      port->bytes *= size_of(run, &port->dims[axis]);
      if (axis < tensor->batch_axis) port->runs *= size_of(run, &port->dims[axis]);
    }
  }
}

static model_status prepare(lc_run *run, const lc_entry *entry) {
  run->planned = NULL;
  run->values[RUN_COUNT_SLOT] = run->count & INT32_MAX;
  if (entry->prepare) LC_CHECKED(entry->prepare(run));
  measure(run, entry);
  run->planned = entry;
  run->settled = *entry;
  run->settled.inputs = run->ports;
  run->settled.outputs = run->ports + entry->input_count;
  return MODEL_OK;
}

static model_status count_samples(lc_run *run, const int64_t *const *shapes, int64_t *batch) {
  const char *first = NULL;
  *batch = lc_info.batch;
  for (int i = 0; i < lc_info.input_count; i++) {
    const model_tensor *tensor = lc_info.inputs[i];
    if (tensor->rank && (!shapes || !shapes[i])) return MODEL_BAD_ARGUMENT;
    if (tensor->batch_axis < 0) continue;
    long long given = shapes[i][tensor->batch_axis];
    if (given < 1) return lc_refuse(run, "input '%s' has %lld samples", tensor->name, given);
    if (first && given != *batch)
      return lc_refuse(run, "input '%s' has %lld samples, and '%s' has %lld", tensor->name, given,
                       first, (long long)*batch);
    first = tensor->name, *batch = given;
  }
  return MODEL_OK;
}

/* Whether the sizes are those of the last run. One that reads sizes has written over their bounds. */
static int is_prepared(const lc_run *run, const int64_t *const *shapes) {
  if (!run->planned || lc_library.outputs_follow_data) return 0;
  for (int i = 0; i < lc_info.input_count; i++)
    for (int axis = 0; axis < lc_info.inputs[i]->rank; axis++)
      if (axis != lc_info.inputs[i]->batch_axis &&
          shapes[i][axis] != size_of(run, &run->planned->inputs[i].dims[axis]))
        return 0;
  return 1;
}

/* Entries are either plans for several batch sizes, which take the same shapes, or alternatives. */
model_status lc_accept(lc_run *run, const int64_t *const *shapes, int64_t *batch) {
  run->problem[0] = 0;
  LC_CHECKED(count_samples(run, shapes, batch));
  if (is_prepared(run, shapes)) return MODEL_OK;
  run->planned = NULL;
  model_status status = MODEL_BAD_SHAPE;
  for (int i = 0; i < lc_library.entry_count && status != MODEL_OK; i++) {
    if (run->chosen && run->chosen->number != i) continue;
    status = bind(run, &lc_library.entries[i], shapes);
    if (status == MODEL_OK) status = prepare(run, &lc_library.entries[i]);
  }
  if (status == MODEL_OK) run->problem[0] = 0;
  return status;
}

model_status lc_settle(lc_run *run, const lc_entry *planned, const lc_entry **settled) {
  *settled = &run->settled;
  return lc_info.why_fixed || planned == run->planned ? MODEL_OK : prepare(run, planned);
}

model_status lc_drive(lc_run *run, const lc_entry *entry) {
  run->entry = entry;
  if (!entry->drive) return lc_run_steps(run, 0, entry->step_count);
  run->values[RUN_COUNT_SLOT] = run->count++ & INT32_MAX;
  LC_CHECKED(entry->drive(run));
  measure(run, run->planned);
  return MODEL_OK;
}

void lc_report_shapes(const lc_run *run, int64_t batch, int64_t *const *shapes) {
  for (int i = 0; shapes && i < lc_info.output_count; i++) {
    const lc_port *port = &run->settled.outputs[i];
    for (int axis = 0; shapes[i] && axis < port->rank; axis++) {
      int64_t size = size_of(run, &port->dims[axis]);
      shapes[i][axis] = axis == lc_info.outputs[i]->batch_axis ? size / run->settled.batch * batch : size;
    }
  }
}
