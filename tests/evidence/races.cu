// Small kernels that are right with `fault` 0, and race with any other. Each has blocks of 96 threads.
#define KERNEL(name) extern "C" __global__ void name(int *data, int *flags, int *result, int fault)

constexpr int THREADS = 96;

// Barriers for the compiler alone, which keep apart the accesses that a fault leaves unordered.
__device__ void pin() { asm volatile("" ::: "memory"); }
__device__ void sync_unless(bool is_left_out) { is_left_out ? pin() : __syncthreads(); }

__device__ void exchange(int *cells, int *result, int fault) {
  int own = threadIdx.x;
  cells[own] = 0;
  __syncthreads();
  cells[fault == 1 ? own / 2 : own] = own;
  sync_unless(fault == 2);
  result[own] = cells[(own + 32) % THREADS];
  sync_unless(fault == 3);
  cells[own] = own;
  fault == 4 ? pin() : __syncwarp();
  result[own] += cells[own ^ 1];
}

KERNEL(exchange_in_global) { exchange(data, result, fault); }

KERNEL(exchange_in_shared) {
  __shared__ int cells[THREADS];
  exchange(cells, result, fault);
}

// Neighbouring bytes are no race, even where a wide access has come first.
KERNEL(bytes) {
  result[blockIdx.x * THREADS + threadIdx.x] = __ldcg(reinterpret_cast<int4 *>(data) + 60).x;
  reinterpret_cast<char *>(data)[threadIdx.x * gridDim.x + (fault ? 0 : blockIdx.x)] = 1;
}

// Warps 1 and 2 read what warp 0 wrote, which then writes it again.
KERNEL(named_barriers) {
  __shared__ int cell;
  int warp = threadIdx.x / 32;
  if (threadIdx.x == 0) cell = 7;
  if (warp == 0) {
    asm volatile("bar.arrive 1, 96;" ::: "memory");
    asm volatile("bar.sync 2, %0;" ::"r"(fault == 1 || fault == 2 ? 64 : 96) : "memory");
    if (threadIdx.x == 0) cell = 8;
  } else {
    asm volatile("bar.sync 1, 96;" ::: "memory");
    result[threadIdx.x] = cell;
    if (fault != warp && fault != 3) asm volatile("bar.arrive 2, %0;" ::"r"(fault ? 64 : 96) : "memory");
  }
}

KERNEL(shift_between_blocks) {
  int own = blockIdx.x * THREADS + threadIdx.x;
  data[own + (fault == 1) * THREADS] = data[own + (fault == 2) * THREADS] + 1;
}

// As split-K does it: the last block to arrive adds up all the parts.
template <bool HAS_FENCES>
__device__ void add_parts(int *parts, int *counter, int *result, int fault) {
  parts[blockIdx.x * THREADS + threadIdx.x] = blockIdx.x + 1;
  if (fault == 7) __threadfence();
  sync_unless(fault == 1);
  int ticket = 0;
  if (threadIdx.x == 0 && HAS_FENCES) {
    if (fault == 5) __threadfence_block();
    else if (fault != 2 && fault != 7) __threadfence();
    ticket = atomicAdd(counter, 1);
    if (fault != 3) __threadfence();
  } else if (threadIdx.x == 0) {
    if (fault == 2) asm volatile("atom.acquire.gpu.add.s32 %0, [%1], 1;" : "=r"(ticket) : "l"(counter) : "memory");
    else if (fault == 3) asm volatile("atom.release.gpu.add.s32 %0, [%1], 1;" : "=r"(ticket) : "l"(counter) : "memory");
    else asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], 1;" : "=r"(ticket) : "l"(counter) : "memory");
  }
  if (fault == 6 && threadIdx.x == 32) *counter = 0;
  if (!__syncthreads_or(ticket == gridDim.x - 1)) return;
  int sum = 0;
  for (int *part = parts + threadIdx.x; part < parts + gridDim.x * THREADS; part += THREADS)
    sum += fault == 4 ? __ldg(part) : __ldcg(part);
  result[threadIdx.x] = sum;
  if (threadIdx.x == 0) *counter = 0;
}

KERNEL(parts_by_fences) { add_parts<true>(data, flags, result, fault); }
KERNEL(parts_by_acq_rel) { add_parts<false>(data, flags, result, fault); }

// Warp 0 polls until warp 2 has raised a flag, or for ever.
KERNEL(polling) {
  if (threadIdx.x == 64) {
    *data = 7;
    if (fault != 1) __threadfence_block();
    if (fault != 2) *static_cast<volatile int *>(flags) = 1;
  } else if (threadIdx.x == 0) {
    while (!*static_cast<volatile int *>(flags)) continue;
    __threadfence_block();
    *result = *data;
  }
}

// Steps of a stream. The threads take every other element, from `first`.
extern "C" __global__ void copy(const int *from, int *to, int first, int waits) {
  if (waits) asm volatile("griddepcontrol.wait;" ::: "memory");
  to[first + 2 * threadIdx.x] = from[first + 2 * threadIdx.x];
}
