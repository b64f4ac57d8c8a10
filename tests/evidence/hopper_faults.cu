// The smallest warp-specialised product, D (64 by 8) = A B in float16, with a switch for each mistake.
// A comes by a tensor map. B comes by a plain bulk copy, in unswizzled blocks of 8 by 8.
#define PTX(text, ...) asm volatile(text ";" ::__VA_ARGS__ : "memory")

enum Fault {
  NONE, USES_A_BARRIER_EARLY, ONE_WARP_DOES_NOT_WAIT, WAITS_FOR_THE_WRONG_PHASE,
  READS_THE_NEXT_STAGE, READS_A_FREED_STAGE, REFILLS_WITHOUT_WAITING, FREES_A_STAGE_EARLY,
  NEVER_FREES_A_STAGE, EXPECTS_TOO_MUCH, EXPECTS_TOO_LITTLE, FORGETS_A_COPY, LOADS_ONE_TOO_MANY,
  MAY_MISS_A_PHASE, SKIPS_A_PHASE, ARRIVES_AHEAD, NAMES_NO_MAP, MISALIGNS_A_BOX,
  MISALIGNS_A_COORDINATE, MISALIGNS_A_MATRIX, NEVER_FENCES, FENCES_ONLY_ONCE, TOUCHES_SUMS_EARLY,
  LEAVES_PRODUCTS_IN_FLIGHT, FENCES_BEFORE_WRITING, OVERWRITES_A_STORE, LEAVES_A_STORE_IN_FLIGHT,
  CLAIMS_TOO_MANY_REGISTERS,
};

struct alignas(64) TensorMap {
  char opaque[128];
};

constexpr unsigned STAGES = 2, STEPS = 5, A_BYTES = 64 * 128, B_BYTES = 8 * 128, STAGE_BYTES = A_BYTES + B_BYTES;
constexpr unsigned RESULT = STAGES * STAGE_BYTES, RESULT_BYTES = 64 * 8 * 4, BARRIERS = RESULT + RESULT_BYTES;

extern __shared__ __align__(1024) char shared[];

__device__ unsigned address(unsigned offset) { return __cvta_generic_to_shared(shared + offset); }
__device__ unsigned stage(unsigned step) { return address(step % STAGES * STAGE_BYTES); }
__device__ unsigned full(unsigned step) { return address(BARRIERS + step % STAGES * 16); }
__device__ unsigned empty(unsigned step) { return full(step) + 8; }
__device__ void arrive(unsigned barrier) { PTX("mbarrier.arrive.shared.b64 _, [%0]", "r"(barrier)); }
__device__ void peek(unsigned place) { asm volatile("ld.shared.b32 %0, [%0];" : "+r"(place)::"memory"); }

__device__ void wait(unsigned barrier, unsigned phase) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
               ::"r"(barrier), "r"(phase % 2) : "memory");
}

__device__ void produce(const TensorMap *a, const char *b, Fault fault) {
  for (unsigned step = 0; step < STEPS + (fault == LOADS_ONE_TOO_MANY); step++) {
    if (fault != REFILLS_WITHOUT_WAITING) wait(empty(step), step / STAGES + 1);
    unsigned bytes = STAGE_BYTES + 16 * (fault == EXPECTS_TOO_MUCH) - 16 * (fault == EXPECTS_TOO_LITTLE);
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1", "r"(full(step)), "r"(fault == FORGETS_A_COPY ? A_BYTES : bytes));
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4]",
        "r"(stage(step) + 128 * (fault == MISALIGNS_A_BOX)), "l"(a + (fault == NAMES_NO_MAP)),
        "r"(64 * step + (fault == MISALIGNS_A_COORDINATE)), "r"(0), "r"(full(step)));
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3]",
        "r"(stage(step) + A_BYTES), "l"(b + step % STEPS * B_BYTES), "r"(B_BYTES), "r"(full(step)));
  }
}

__device__ void multiply(float (&sums)[4], unsigned a, unsigned b) {
  auto descriptor = [](unsigned start, long leading, long stride, long swizzle) {
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62;
  };
  for (unsigned k = 0; k < 4; k++)
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "l"(descriptor(a + 32 * k, 0, 1024, 1)), "l"(descriptor(b + 256 * k, 128, 0, 0)));
  PTX("wgmma.commit_group.sync.aligned");
}

__device__ void consume(float *d, Fault fault) {
  float sums[4] = {};
  for (unsigned step = 0; step < STEPS; step++) {
    if (fault != ONE_WARP_DOES_NOT_WAIT || threadIdx.x < 96) wait(full(step), step / STAGES + (fault == WAITS_FOR_THE_WRONG_PHASE));
    if (fault == READS_THE_NEXT_STAGE) peek(stage(step + 1));
    if (fault != NEVER_FENCES && (fault != FENCES_ONLY_ONCE || step == 0)) PTX("wgmma.fence.sync.aligned");
    multiply(sums, stage(step) + 128 * (fault == MISALIGNS_A_MATRIX), stage(step) + A_BYTES);
    if (fault == FENCES_ONLY_ONCE) PTX("wgmma.wait_group.sync.aligned 0");
    if (fault == FENCES_ONLY_ONCE || fault == TOUCHES_SUMS_EARLY) asm volatile("add.f32 %0, %0, %0;" : "+f"(sums[0]));
    if (fault != FREES_A_STAGE_EARLY) PTX("wgmma.wait_group.sync.aligned 1");
    if (step && threadIdx.x % 32 == 0 && fault != NEVER_FREES_A_STAGE) arrive(empty(step - 1));
    if (step && threadIdx.x == 0 && fault == READS_A_FREED_STAGE) peek(stage(step - 1));
  }
  if (fault == LEAVES_PRODUCTS_IN_FLIGHT) return;
  asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]));

  auto *own = reinterpret_cast<float2 *>(shared + RESULT) + threadIdx.x / 32 * 64 + threadIdx.x % 32;
  if (fault == FENCES_BEFORE_WRITING) PTX("fence.proxy.async");
  own[0] = {sums[0], sums[1]}, own[32] = {sums[2], sums[3]};
  if (fault != FENCES_BEFORE_WRITING) PTX("fence.proxy.async");
  PTX("bar.sync 1, 128");
  if (threadIdx.x) return;
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2", "l"(d), "r"(address(RESULT)), "r"(RESULT_BYTES));
  PTX("cp.async.bulk.commit_group");
  if (fault == OVERWRITES_A_STORE) own[0] = {};
  if (fault != LEAVES_A_STORE_IN_FLIGHT) PTX("cp.async.bulk.wait_group.read 0");
}

// Idle warps misuse a spare barrier. Each mistake is harmless in the order that the stand-in runs them.
__device__ void idle(unsigned barrier, Fault fault) {
  constexpr unsigned EARLIER = 128, LATER = 192;
  if (threadIdx.x == (fault == MAY_MISS_A_PHASE ? LATER : EARLIER)) {
    arrive(barrier);
    if (fault != ARRIVES_AHEAD) wait(barrier, 0);
    arrive(barrier);
  } else if ((fault == MAY_MISS_A_PHASE && threadIdx.x == EARLIER) || (fault == SKIPS_A_PHASE && threadIdx.x == LATER)) {
    wait(barrier, 1);
  }
}

extern "C" __global__ void __launch_bounds__(256, 2)
product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap blank, const char *b, float *d, Fault fault) {
  if (threadIdx.x < STAGES) {
    PTX("mbarrier.init.shared.b64 [%0], 1", "r"(full(threadIdx.x)));
    PTX("mbarrier.init.shared.b64 [%0], 4", "r"(empty(threadIdx.x)));
  }
  unsigned spare = address(BARRIERS + STAGES * 16);
  if (threadIdx.x == 0) PTX("mbarrier.init.shared.b64 [%0], 1", "r"(spare));
  if (fault != USES_A_BARRIER_EARLY) __syncthreads();
  if (threadIdx.x >= 128) {
    PTX("setmaxnreg.dec.sync.aligned.u32 40");
    if (threadIdx.x == 160) produce(&a, b, fault);
    idle(spare, fault);
  } else {
    if (fault == CLAIMS_TOO_MANY_REGISTERS) PTX("setmaxnreg.inc.sync.aligned.u32 224");
    else PTX("setmaxnreg.inc.sync.aligned.u32 216");
    consume(d, fault);
  }
}

// One thread copies a box to `box` by way of shared memory.
template <class Load>
__device__ void copy(float *box, unsigned bytes, Load load) {
  unsigned barrier = address(1024);
  PTX("mbarrier.init.shared.b64 [%0], 1", "r"(barrier));
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1", "r"(barrier), "r"(bytes));
  load(address(0), barrier);
  wait(barrier, 0);
  memcpy(box, shared, bytes);
}

extern "C" __global__ void copy_tile(const __grid_constant__ TensorMap map, float *box, unsigned bytes, int x, int y) {
  copy(box, bytes, [&](unsigned to, unsigned barrier) {
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4]",
        "r"(to), "l"(&map), "r"(x), "r"(y), "r"(barrier));
  });
}

extern "C" __global__ void copy_pixels(const __grid_constant__ TensorMap map, float *box, unsigned bytes, int w, int offset) {
  copy(box, bytes, [&](unsigned to, unsigned barrier) {
    PTX("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %2, %2}], [%4], {%5, %5}",
        "r"(to), "l"(&map), "r"(0), "r"(w), "r"(barrier), "h"(short(offset)));
  });
}
