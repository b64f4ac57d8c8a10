/* Where a run's kernels find its inputs and outputs: in the caller's memory, or in a copy. */
#ifndef LC_PORTS_H
#define LC_PORTS_H

#include "launch.h"
#include "pieces.h"

/* Points the launcher at the arena for all of an entry's tensors. */
void lc_stage_all(const lc_launcher *launcher, const lc_entry *entry);

/* Points the launcher at each tensor that kernels can use in place, and copies the other inputs. */
model_status lc_open_ports(const lc_launcher *launcher, const lc_piece *piece,
                           const void *const *inputs, void *const *outputs, void *stream);

/* Copies the outputs that were not written in place. */
model_status lc_close_ports(const lc_launcher *launcher, const lc_piece *piece,
                            void *const *outputs, void *stream);

#endif
