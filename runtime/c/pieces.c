#include "pieces.h"

#include <stddef.h>
#include <string.h>

/* The entry to start so many samples with: one that they fill, or a larger one if that is quicker. */
static const lc_entry *entry_for(int64_t samples, double *effort) {
  const lc_entry *above = lc_library.entries, *end = above + lc_library.entry_count;
  while (above < end && above->batch < samples) above++;
  if (above > lc_library.entries && (above == end || above->batch > samples)) {
    const lc_entry *below = above - 1;
    double rest = 0;
    if (samples % below->batch) entry_for(samples % below->batch, &rest);
    *effort = samples / below->batch * below->effort + rest;
    if (above == end || *effort <= above->effort) return below;
  }
  *effort = above->effort;
  return above;
}

int lc_next_piece(lc_piece *piece) {
  int64_t remaining = piece->total - (piece->first += piece->count);
  if (piece->entry && !remaining) return 0;
  double effort;
  piece->entry = entry_for(remaining, &effort);
  piece->count = remaining < piece->entry->batch ? remaining : piece->entry->batch;
  return 1;
}

lc_piece lc_whole(const lc_entry *entry) { return (lc_piece){entry, entry->batch, 0, entry->batch}; }

static int64_t sample_bytes(const lc_piece *piece, const lc_port *port) {
  return port->bytes / port->runs / piece->entry->batch;
}

void *lc_in_place(const lc_piece *piece, const lc_port *port, const void *tensor) {
  if (!port->runs || !port->bytes) return (void *)tensor;
  if (piece->count < piece->entry->batch || (port->runs > 1 && piece->count < piece->total))
    return NULL;
  return (char *)tensor + piece->first * sample_bytes(piece, port);
}

static model_status move(const lc_staging *staging, const lc_piece *piece, const lc_port *port,
                         const void *tensor, int inward) {
  if (!port->bytes) return MODEL_OK;
  const void *whole = lc_in_place(piece, port, tensor);
  int64_t sample = whole ? 0 : sample_bytes(piece, port), batch = piece->entry->batch;
  int64_t bytes = whole ? port->bytes : piece->count * sample;
  model_status status = MODEL_OK;
  for (int64_t run = 0; run < (whole ? 1 : port->runs) && status == MODEL_OK; run++) {
    uintptr_t own = staging->start + port->staged + run * batch * sample;
    uintptr_t callers = (uintptr_t)(whole ? whole : tensor);
    callers += (run * piece->total + piece->first) * sample;
    status = staging->copy(staging->stream, inward ? own : callers, inward ? callers : own, bytes);
    for (int64_t at = bytes; inward && at < batch * sample && status == MODEL_OK; at += sample)
      status = staging->copy(staging->stream, own + at, own + bytes - sample, sample);
  }
  return status;
}

model_status lc_stage(const lc_staging *staging, const lc_piece *piece, const lc_port *port,
                      const void *input) {
  return move(staging, piece, port, input, 1);
}

model_status lc_unstage(const lc_staging *staging, const lc_piece *piece, const lc_port *port,
                        void *output) {
  return move(staging, piece, port, output, 0);
}

static model_status copy_on_host(void *stream, uintptr_t to, uintptr_t from, int64_t bytes) {
  (void)stream;
  memcpy((void *)to, (const void *)from, bytes);
  return MODEL_OK;
}

void lc_open_on_host(char *area, const lc_piece *piece, const void *const *inputs,
                     void *const *outputs, const void **read, void **written) {
  const lc_entry *entry = piece->entry;
  const lc_staging staging = {(uintptr_t)area, copy_on_host, NULL};
  for (int i = 0; i < entry->input_count; i++) {
    if ((read[i] = lc_in_place(piece, &entry->inputs[i], inputs[i]))) continue;
    lc_stage(&staging, piece, &entry->inputs[i], inputs[i]);
    read[i] = area + entry->inputs[i].staged;
  }
  for (int i = 0; i < entry->output_count; i++)
    if (!(written[i] = lc_in_place(piece, &entry->outputs[i], outputs[i])))
      written[i] = area + entry->outputs[i].staged;
}

void lc_close_on_host(char *area, const lc_piece *piece, void *const *outputs) {
  const lc_entry *entry = piece->entry;
  const lc_staging staging = {(uintptr_t)area, copy_on_host, NULL};
  for (int i = 0; i < entry->output_count; i++)
    if (!lc_in_place(piece, &entry->outputs[i], outputs[i]))
      lc_unstage(&staging, piece, &entry->outputs[i], outputs[i]);
}
