// CUTLASS's channels-last convolution, whose activations come by im2col loads.
// The build defines ELEMENT, TILE_N, TILE_K, and AXES, the number of spatial ones.
#include "hopper_plan.cuh"

#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/conv/convnd_problem_shape.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>

using Element = ELEMENT;
using Layouts = tuple<cutlass::layout::TensorNWC, cutlass::layout::TensorNHWC, cutlass::layout::TensorNDHWC>;
using Tensors = tuple_element_t<AXES - 1, Layouts>;
using BlockTile = Shape<_64, Int<TILE_N>, Shape<Int<TILE_K>>>;
using Cluster = Shape<_1, _1, _1>;
constexpr int VECTOR = 16 / sizeof(Element);
constexpr auto FORWARD = cutlass::conv::Operator::kFprop;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, BlockTile, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Tensors, VECTOR, Element, Tensors, VECTOR,
    cutlass::epilogue::TmaWarpSpecialized>::CollectiveOp;

using MainLoop = cutlass::conv::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, FORWARD, Element, Tensors, VECTOR, Element, Tensors, VECTOR,
    float, BlockTile, Cluster, cutlass::conv::collective::StageCount<3>,
    cutlass::conv::collective::KernelScheduleAuto>::CollectiveOp;

using Problem = cutlass::conv::ConvProblemShape<FORWARD, AXES>;
using Kernel = cutlass::conv::kernel::ConvUniversal<Problem, MainLoop, Epilogue>;

template <class Extents>
Extents take(const int *&sizes) {
  Extents extents;
  for (int &extent : extents) extent = *sizes++;
  return extents;
}

// The sizes are the input's, the filters', and then the padding before and after, the strides and the dilations.
extern "C" bool plan(Element *const *tensors, const int *sizes, Plan *plan) {
  auto shape = [&] { return take<Problem::TensorExtent>(sizes); };
  auto spatial = [&] { return take<Problem::SpatialExtent>(sizes); };
  Problem problem{cutlass::conv::Mode::kCrossCorrelation, shape(), shape(), spatial(), spatial(), spatial(), spatial(), 1};
  Kernel::StrideD stride{};
  for_each(make_seq<AXES + 1>{}, [&](auto axis) { get<0, axis>(stride) = problem.stride_C[AXES - axis]; });
  return make_plan<Kernel>({problem, {tensors[0], tensors[1]}, {{1, 0}, nullptr, stride, tensors[2], stride}}, plan);
}
