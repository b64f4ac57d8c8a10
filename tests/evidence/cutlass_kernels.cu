// GEMMs and convolutions of CUTLASS's for sm_75 or sm_80, with results in float32 or int.
//
// A kernel builds its own parameters from plain arguments, so that no host code of CUTLASS's is needed.
#include <cutlass/cutlass.h>
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/gemm/kernel/default_gemm.h>

using namespace cutlass;
using layout::ColumnMajor, layout::RowMajor, layout::TensorNHWC;

constexpr bool IS_TURING = __CUDA_ARCH_LIST__ < 800;
constexpr int TILE = 64, STAGES = IS_TURING ? 2 : 3;
using Architecture = std::conditional_t<IS_TURING, arch::Sm75, arch::Sm80>;
using Order = gemm::threadblock::GemmIdentityThreadblockSwizzle<>;

// Four warps to a block. CUDA cores multiply float, and tensor cores the other types.
template <class T>
struct Schedule {
  static constexpr bool IS_SIMT = std::is_same_v<T, float>;
  static constexpr int VECTOR = IS_SIMT ? 1 : 16 / sizeof(T), STEP = IS_SIMT ? 8 : 4 * VECTOR;
  using Cores = std::conditional_t<IS_SIMT, arch::OpClassSimt, arch::OpClassTensorOp>;
  using Block = gemm::GemmShape<TILE, TILE, STEP>;
  using Warp = gemm::GemmShape<TILE / 2, TILE / 2, STEP>;
  using Product = std::conditional_t<IS_SIMT, gemm::GemmShape<1, 1, 1>,
                                     gemm::GemmShape<16, 8, IS_TURING ? VECTOR : 2 * VECTOR>>;
  using Epilogue = epilogue::thread::LinearCombination<float, IS_SIMT ? 1 : 4>;
};

// For rows beyond the edge CUTLASS multiplies whatever shared memory holds, so it is filled with NaN.
template <class Kernel, class Storage = typename Kernel::SharedStorage>
__device__ void run(const typename Kernel::Params &parameters) {
  extern __shared__ int4 shared[];
  for (int at = threadIdx.x; at < sizeof(Storage) / sizeof(int4); at += blockDim.x) shared[at] = {-1, -1, -1, -1};
  __syncthreads();
  Kernel()(parameters, *reinterpret_cast<Storage *>(shared));
}

__device__ gemm::GemmCoord tiles() { return {int(gridDim.x), int(gridDim.y), int(gridDim.z)}; }

// The blocks along z split k, and take turns at the result by a semaphore for each tile.
template <class T, class LayoutA, class LayoutB, class S = Schedule<T>>
__device__ void multiply(T *a, T *b, float *c, int *semaphores, int m, int n, int k) {
  using Kernel = typename gemm::kernel::DefaultGemm<
      T, LayoutA, S::VECTOR, T, LayoutB, S::VECTOR, float, RowMajor, float, typename S::Cores, Architecture,
      typename S::Block, typename S::Warp, typename S::Product, typename S::Epilogue, Order, STAGES, true,
      arch::OpMultiplyAdd>::GemmKernel;
  run<Kernel>({{m, n, k}, tiles(), {a, LayoutA::packed({m, k})}, {b, LayoutB::packed({k, n})},
               {c, n}, {c, n}, {1, 0}, semaphores});
}

// Bytes or bits, with sums in int. A step of k is 64 bytes.
template <class A, class B, class Operation, int VECTOR = 128 / sizeof_bits<A>::value>
__device__ void multiply_integers(A *a, B *b, int *c, int m, int n, int k) {
  using Kernel = typename gemm::kernel::DefaultGemm<
      A, RowMajor, VECTOR, B, ColumnMajor, VECTOR, int, RowMajor, int, arch::OpClassTensorOp, arch::Sm80,
      gemm::GemmShape<TILE, TILE, 4 * VECTOR>, gemm::GemmShape<TILE / 2, TILE / 2, 4 * VECTOR>,
      gemm::GemmShape<16, 8, 2 * VECTOR>, epilogue::thread::LinearCombination<int, 4>, Order, 3, false,
      Operation>::GemmKernel;
  run<Kernel>({{m, n, k}, tiles(), {a, k}, {b, k}, {c, n}, {c, n}, {1, 0}});
}

// Square filters, padded by half their size.
template <class T, class S = Schedule<T>>
__device__ void convolve(T *x, T *w, float *y, Tensor4DCoord in, int filters, int size, int stride) {
  using Kernel = typename conv::kernel::DefaultConv2dFprop<
      T, TensorNHWC, T, TensorNHWC, float, TensorNHWC, float, typename S::Cores, Architecture,
      typename S::Block, typename S::Warp, typename S::Product, typename S::Epilogue, Order, STAGES,
      arch::OpMultiplyAdd, conv::IteratorAlgorithm::kOptimized>::Kernel;
  int pad = size / 2;
  conv::Conv2dProblemSize problem(in, {filters, size, size, in.c()}, {pad, pad, pad, pad}, {stride, stride},
                                  {1, 1}, conv::Mode::kCrossCorrelation);
  TensorRef<float, TensorNHWC> result(y, TensorNHWC::packed(problem.output_extent()));
  run<Kernel>({{problem, {x, TensorNHWC::packed(in)}, {w, TensorNHWC::packed(problem.filter_extent())},
                result, result, {1, 0}}});
}

#define GEMM(name, T, LayoutA, LayoutB)                                                          \
  extern "C" __global__ void name(T *a, T *b, float *c, int *semaphores, int m, int n, int k) { \
    multiply<T, LayoutA, LayoutB>(a, b, c, semaphores, m, n, k);                                 \
  }

#define CONV(name, T)                                                                             \
  extern "C" __global__ void name(T *x, T *w, float *y, int n, int height, int width, int channels, \
                                  int filters, int size, int stride) {                            \
    convolve(x, w, y, {n, height, width, channels}, filters, size, stride);                       \
  }

GEMM(gemm_fp32_RR, float, RowMajor, RowMajor)
GEMM(gemm_fp16_RC, half_t, RowMajor, ColumnMajor)
GEMM(gemm_fp16_CR, half_t, ColumnMajor, RowMajor)
CONV(conv_fp16, half_t)

#if __CUDA_ARCH_LIST__ >= 800
GEMM(gemm_bf16_RR, bfloat16_t, RowMajor, RowMajor)
GEMM(gemm_tf32_RC, tfloat32_t, RowMajor, ColumnMajor)
CONV(conv_tf32, tfloat32_t)

extern "C" __global__ void gemm_int8(uint8_t *a, int8_t *b, int *c, int m, int n, int k) {
  multiply_integers<uint8_t, int8_t, arch::OpMultiplyAddSaturate>(a, b, c, m, n, k);
}

extern "C" __global__ void gemm_binary(uint1b_t *a, uint1b_t *b, int *c, int m, int n, int k) {
  multiply_integers<uint1b_t, uint1b_t, arch::OpXorPopc>(a, b, c, m, n, k);
}
#endif
