/* The exported functions that start a run, whatever the target. */
#include <stddef.h>

#include "pieces.h"
#include "shapes.h"

enum { MAX_RANK = 24 };

/* An empty tensor needs no memory. */
static int lacks_memory(const void *const *pointers, const lc_port *ports, int count) {
  for (int i = 0; i < count; i++)
    if (!pointers || (!pointers[i] && (!ports || ports[i].bytes))) return 1;
  return 0;
}

model_status model_output_shapes(model_context *context, const int64_t *const *input_shapes,
                                 int64_t *const *output_shapes) {
  if (!context || !output_shapes) return MODEL_BAD_ARGUMENT;
  int64_t batch;
  LC_CHECKED(lc_accept(lc_run_of(context), input_shapes, &batch));
  lc_report_shapes(lc_run_of(context), batch, output_shapes);
  return MODEL_OK;
}

model_status model_enqueue_shaped(model_context *context, const int64_t *const *input_shapes,
                                  const void *const *inputs, void *const *outputs,
                                  int64_t *const *output_shapes, void *stream) {
  if (!context) return MODEL_BAD_ARGUMENT;
  lc_run *run = lc_run_of(context);
  lc_piece piece = {0};
  LC_CHECKED(lc_accept(run, input_shapes, &piece.total));
  if (lacks_memory(inputs, run->settled.inputs, lc_info.input_count) ||
      lacks_memory((const void *const *)outputs, run->settled.outputs, lc_info.output_count))
    return MODEL_BAD_ARGUMENT;
  if (lc_library.outputs_follow_data && !output_shapes)
    return lc_refuse(run, "the outputs' shapes depend on the data, so a run must ask for them");

  if (lc_info.why_fixed || run->chosen) {
    if (!lc_info.why_fixed && piece.total != run->chosen->batch) return MODEL_BAD_BATCH;
    piece = lc_whole(&run->settled);
    LC_CHECKED(lc_enqueue_piece(context, &piece, inputs, outputs, stream));
  } else {
    while (lc_next_piece(&piece)) {
      LC_CHECKED(lc_settle(run, piece.entry, &piece.entry));
      LC_CHECKED(lc_enqueue_piece(context, &piece, inputs, outputs, stream));
    }
  }
  lc_report_shapes(run, piece.total, output_shapes);
  return MODEL_OK;
}

static model_status enqueue_at_usual_sizes(model_context *context, int64_t batch,
                                           const void *const *inputs, void *const *outputs,
                                           void *stream) {
  int64_t sizes[lc_info.input_count + 1][MAX_RANK];
  const int64_t *shapes[lc_info.input_count + 1];
  for (int i = 0; i < lc_info.input_count; i++) {
    const model_tensor *tensor = lc_info.inputs[i];
    for (int axis = 0; axis < tensor->rank; axis++)
      sizes[i][axis] = axis == tensor->batch_axis ? batch : tensor->shape[axis];
    shapes[i] = sizes[i];
  }
  return model_enqueue_shaped(context, shapes, inputs, outputs, NULL, stream);
}

model_status model_enqueue(model_context *context, int64_t batch, const void *const *inputs,
                           void *const *outputs, void *stream) {
  if (!context || lacks_memory(inputs, NULL, lc_info.input_count) ||
      lacks_memory((const void *const *)outputs, NULL, lc_info.output_count))
    return MODEL_BAD_ARGUMENT;
  if (lc_info.why_fixed ? batch != lc_info.batch : batch < 1) return MODEL_BAD_BATCH;
  if (lc_library.is_sized || lc_run_of(context)->chosen)
    return enqueue_at_usual_sizes(context, batch, inputs, outputs, stream);
  for (lc_piece piece = {.total = batch}; lc_next_piece(&piece);)
    LC_CHECKED(lc_enqueue_piece(context, &piece, inputs, outputs, stream));
  return MODEL_OK;
}

model_status model_run(model_context *context, int64_t batch, const void *const *inputs,
                       void *const *outputs) {
  if (!context) return MODEL_BAD_ARGUMENT;
  void *stream = lc_own_stream(context);
  return lc_wait_after(context, model_enqueue(context, batch, inputs, outputs, stream));
}

model_status model_run_shaped(model_context *context, const int64_t *const *input_shapes,
                              const void *const *inputs, void *const *outputs,
                              int64_t *const *output_shapes) {
  if (!context) return MODEL_BAD_ARGUMENT;
  return lc_wait_after(context, model_enqueue_shaped(context, input_shapes, inputs, outputs,
                                                     output_shapes, lc_own_stream(context)));
}

model_status model_call(model_context *context, int32_t entry, const void *const *inputs,
                        void *const *outputs) {
  lc_piece piece = lc_whole(&lc_library.entries[entry]);
  void *stream = lc_own_stream(context);
  return lc_wait_after(context, lc_enqueue_piece(context, &piece, inputs, outputs, stream));
}

const char *model_shape_error(model_context *context) {
  return context ? lc_run_of(context)->problem : "";
}
