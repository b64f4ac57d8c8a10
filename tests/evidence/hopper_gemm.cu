// D = A B + C by CUTLASS's persistent GEMM: a producer warpgroup, and two consumers that share a tile.
// A, C and D are row-major. The build defines ELEMENT, B_LAYOUT, TILE_N and TILE_K.
#include "hopper_plan.cuh"

#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using Element = ELEMENT;
using Rows = cutlass::layout::RowMajor;
using BlockTile = Shape<_128, Int<TILE_N>, Int<TILE_K>>;
using Cluster = Shape<_1, _1, _1>;
constexpr int VECTOR = 16 / sizeof(Element);

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, BlockTile, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, Element, Rows, VECTOR, Element, Rows, VECTOR,
    cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;

using MainLoop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Element, Rows, VECTOR, Element,
    cutlass::layout::B_LAYOUT, VECTOR, float, BlockTile, Cluster, cutlass::gemm::collective::StageCount<3>,
    cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;

using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, MainLoop, Epilogue>;

template <class Stride>
Stride with_pitch(int64_t pitch) {
  Stride stride{};
  get<is_static<decltype(get<0>(stride))>::value ? 1 : 0>(stride) = pitch;
  return stride;
}

extern "C" bool plan(Element *const *tensors, const int *sizes, Plan *plan) {
  int m = sizes[0], n = sizes[1], k = sizes[2];
  int b_pitch = is_same_v<cutlass::layout::B_LAYOUT, Rows> ? n : k;
  return make_plan<Kernel>(
      {cutlass::gemm::GemmUniversalMode::kGemm,
       {m, n, k, 1},
       {tensors[0], with_pitch<Kernel::StrideA>(k), tensors[1], with_pitch<Kernel::StrideB>(b_pitch)},
       {{1, 1}, tensors[2], with_pitch<Kernel::StrideC>(n), tensors[3], with_pitch<Kernel::StrideD>(n)}},
      plan);
}
