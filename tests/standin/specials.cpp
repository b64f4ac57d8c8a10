// The registers that tell a thread where it is.
#include "warp.h"

#define SPECIAL(name, ...) {name, [](const Warp &warp, int lane) -> uint32_t { return __VA_ARGS__; }}
#define SPECIAL_3D(name, ...) \
  SPECIAL(name ".x", (__VA_ARGS__).x), SPECIAL(name ".y", (__VA_ARGS__).y), SPECIAL(name ".z", (__VA_ARGS__).z)

namespace {

Dim3 thread_index(const Warp &warp, int lane) {
  Dim3 size = warp.launch.block;
  return size.x == size.count() ? Dim3{unsigned(warp.thread(lane)), 0, 0} : size.position(warp.thread(lane));
}

Dim3 clusters(const Launch &launch) {
  return {launch.grid.x / launch.cluster.x, launch.grid.y / launch.cluster.y, launch.grid.z / launch.cluster.z};
}

}  // namespace

Special special_named(const std::string &name) {
  static const std::pair<const char *, Special> SPECIALS[] = {
      SPECIAL_3D("%tid", thread_index(warp, lane)),
      SPECIAL_3D("%ntid", warp.launch.block),
      SPECIAL_3D("%ctaid", warp.block.index),
      SPECIAL_3D("%nctaid", warp.launch.grid),
      SPECIAL_3D("%clusterid", warp.cluster.index),
      SPECIAL_3D("%nclusterid", clusters(warp.launch)),
      SPECIAL_3D("%cluster_ctaid", warp.launch.cluster.position(warp.block.rank)),
      SPECIAL_3D("%cluster_nctaid", warp.launch.cluster),
      SPECIAL("%cluster_ctarank", warp.block.rank),
      SPECIAL("%cluster_nctarank", warp.launch.cluster.count()),
      SPECIAL("%laneid", lane),
      SPECIAL("%warpid", warp.number),
      SPECIAL("%lanemask_lt", (1u << lane) - 1),
      SPECIAL("%lanemask_le", (2u << lane) - 1),
      SPECIAL("%lanemask_gt", ~1u << lane),
      SPECIAL("%lanemask_ge", ~0u << lane),
      SPECIAL("%dynamic_smem_size", warp.launch.shared_bytes),
      SPECIAL("WARP_SZ", LANES),
  };
  for (auto [known, special] : SPECIALS)
    if (name == known) return special;
  return nullptr;
}
