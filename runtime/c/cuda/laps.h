/* Timing steps by events, for profiles and for tuning. */
#ifndef LC_LAPS_H
#define LC_LAPS_H

#include "launch.h"

/* One for each step. A lap starts at a step that `is_marked`, and is added to that step's totals. */
typedef struct {
  int32_t is_marked, count;
  double milliseconds;
} lc_lap;

/* Runs the steps one after another, and waits. The first starts a lap, even if it is not marked.
 * Steps that `may_repeat` run once more beforehand, to warm up. */
model_status lc_time(const lc_launcher *launcher, lc_steps steps, lc_lap *laps, int may_repeat,
                     void *stream);

#endif
