// CUB's, libcu++'s and CUTLASS's ways for threads to work together, in blocks of 64 threads.
#include <cub/warp/warp_exchange.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/atomic>
#include <cutlass/cutlass.h>
#include <cutlass/arch/barrier.h>

// Each warp turns 32 rows of 4 into 4 rows of 32, through shared memory.
extern "C" __global__ void exchange(int4 *data) {
  using Exchange = cub::WarpExchange<int, 4>;
  __shared__ Exchange::TempStorage storage[2];
  int4 own = data[threadIdx.x];
  auto &items = reinterpret_cast<int(&)[4]>(own);
  Exchange(storage[threadIdx.x / 32]).BlockedToStriped(items, items);
  data[threadIdx.x] = own;
}

// A ballot finds where each segment ends, and shuffles add it up.
extern "C" __global__ void segmented_sums(float *data, const int *is_head) {
  using Reduce = cub::WarpReduce<float>;
  __shared__ Reduce::TempStorage storage[2];
  data[threadIdx.x] = Reduce(storage[threadIdx.x / 32]).HeadSegmentedSum(data[threadIdx.x], is_head[threadIdx.x]);
}

// Warp 1 hands rows of 32 to warp 0, one at a time.
extern "C" __global__ void hand_over(const float *rows, float *sums, int count) {
  cutlass::arch::NamedBarrier full(64, 0u), empty(64, 1u);
  __shared__ float row[32];
  int lane = threadIdx.x % 32;
  for (int at = 0; at < count; at++) {
    if (threadIdx.x < 32) {
      empty.arrive(), full.sync();
      sums[lane] += row[lane];
    } else {
      empty.sync();
      row[lane] = rows[32 * at + lane];
      full.arrive();
    }
  }
}

// Threads of all blocks store to the same places at once.
extern "C" __global__ void claim(int *owners, int count) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  cuda::atomic_ref<int, cuda::thread_scope_device> owner(owners[thread % count]);
  owner.store(thread, cuda::memory_order_relaxed);
}
