// When a warpgroup's asynchronous products begin and end, for its registers and its shared memory.
#pragma once

#include <span>

#include "warp.h"

constexpr int WARPGROUP_WARPS = 4;

// Fails unless all 128 threads exist and these 32 are running.
void require_warpgroup(Warp &warp);

// Adds a product to the warp's open group, and gives the tick that its reads of shared memory bear.
// `factors` are the registers of A, if it is not in shared memory.
Tick begin_product(Warp &warp, std::span<const Operand> sums, std::span<const Operand> factors);
