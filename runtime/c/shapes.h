/* The shapes of a run: checking the caller's, and working out the rest. */
#ifndef LC_SHAPES_H
#define LC_SHAPES_H

#include "common.h"

/* False if there is no memory. All that runs need is taken here. */
int lc_run_create(lc_run *run, model_context *context);
void lc_run_destroy(lc_run *run);

/* Checks the inputs' shapes against the ranges and the guards, and finds how many samples they hold. */
model_status lc_accept(lc_run *run, const int64_t *const *shapes, int64_t *batch);

/* The entry with this run's sizes, for the piece that `planned` is chosen for. */
model_status lc_settle(lc_run *run, const lc_entry *planned, const lc_entry **settled);

/* Runs an entry's steps. The sizes of its outputs are then final. */
model_status lc_drive(lc_run *run, const lc_entry *entry);

void lc_report_shapes(const lc_run *run, int64_t batch, int64_t *const *shapes);

#endif
