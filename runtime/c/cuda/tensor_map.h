/* The descriptors through which Hopper's tensor memory accelerator reads and writes. */
#ifndef LC_TENSOR_MAP_H
#define LC_TENSOR_MAP_H

#include "launch.h"

/* The map of the tensor at an address, with this run's sizes. An empty tensor gets zeros. */
model_status lc_encode(const lc_launcher *launcher, const lc_tensor_map *map, cu_pointer tensor,
                       cu_tensor_map *encoded);

#endif
