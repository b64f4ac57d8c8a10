/* Covering a run's samples with the batch sizes that were compiled. */
#ifndef LC_PIECES_H
#define LC_PIECES_H

#include "common.h"

/* `count` of a run's `total` samples, from the `first` on. They may be fewer than the entry takes. */
typedef struct {
  const lc_entry *entry;
  int64_t total, first, count;
} lc_piece;

/* Start from {.total = batch}. False when no samples remain. */
int lc_next_piece(lc_piece *piece);

lc_piece lc_whole(const lc_entry *entry);

/* Where the piece lies in a caller's tensor, or NULL if the entry cannot use it there. */
void *lc_in_place(const lc_piece *piece, const lc_port *port, const void *tensor);

/* Each target provides this. */
model_status lc_enqueue_piece(model_context *context, const lc_piece *piece,
                              const void *const *inputs, void *const *outputs, void *stream);

typedef struct {
  uintptr_t start;
  model_status (*copy)(void *stream, uintptr_t to, uintptr_t from, int64_t bytes);
  void *stream;
} lc_staging;

/* The last sample fills the spare places, since anything else could be a bad index. */
model_status lc_stage(const lc_staging *staging, const lc_piece *piece, const lc_port *port,
                      const void *input);
model_status lc_unstage(const lc_staging *staging, const lc_piece *piece, const lc_port *port,
                        void *output);

/* For a run on the host. Fills `read` and `written` with where the entry finds each tensor: in the
 * caller's, or else in the staging area, from which closing brings the outputs back. */
void lc_open_on_host(char *area, const lc_piece *piece, const void *const *inputs,
                     void *const *outputs, const void **read, void **written);
void lc_close_on_host(char *area, const lc_piece *piece, void *const *outputs);

#endif
