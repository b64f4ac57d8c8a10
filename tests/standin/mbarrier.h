// What asynchronous copies and wgmma need of mbarriers.
#pragma once

#include "warp.h"

// Counts a copy's bytes toward the barrier's open phase. Its `work` is over for those who await that.
void complete_transaction(Warp &warp, uint64_t barrier, Tick work, int bytes);

// The warp's last wait on an mbarrier, or 0. To know of it is to know only that the warp got that far.
Tick last_wait(Warp &warp);
