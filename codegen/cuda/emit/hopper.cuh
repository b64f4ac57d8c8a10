// The instructions of sm_90a: mbarriers, tensor-map loads, wgmma and dependent launches.

// The same in all lanes, and known to be so, which keeps what comes of it in uniform registers.
LC_INLINE int lc_from_first_lane(int value) { return __shfl_sync(~0u, value, 0); }

// True in one lane of the warp.
LC_INLINE bool lc_elect() {
  unsigned is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_elected));
  return is_elected;
}

LC_INLINE int lc_grid_blocks() { return gridDim.x; }

LC_INLINE void lc_await_prior_grids() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

LC_INLINE void lc_launch_dependents() { asm volatile("griddepcontrol.launch_dependents;"); }

#define lc_release_registers(kept) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kept))
#define lc_claim_registers(total) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(total))

// An mbarrier is named by its address in the shared window.
LC_INLINE void lc_mbarrier_init(int barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Tensor-map loads signal their mbarrier through the async proxy, which must see it initialised.
LC_INLINE void lc_fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// One lane arrives, so this must follow an instruction that brings the warp together.
LC_INLINE void lc_mbarrier_arrive_as_warp(int barrier) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
               ::"r"(barrier), "r"(threadIdx.x % 32) : "memory");
}

// Arrives, and holds the phase open until so many bytes have come.
LC_INLINE void lc_mbarrier_expect(int barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(barrier), "r"(bytes) : "memory");
}

// Until the phase of this parity is over. The one before a new mbarrier's first counts as odd.
LC_INLINE void lc_mbarrier_wait(int barrier, int parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; "
               "@!p bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

LC_INLINE void lc_prefetch_tensor_map(const void *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// A box of a tensor, into shared memory. Coordinates come innermost first, then im2col's offsets.
#define LC_LIST(...) __VA_ARGS__
#define LC_TMA_LOAD(name, mode, operands, parameters, values)                                 \
  LC_INLINE void name(void *to, int barrier, const void *map, LC_LIST parameters) {         \
    asm volatile("cp.async.bulk.tensor." mode ".mbarrier::complete_tx::bytes [%0], " operands \
                 ::"r"(lc_window(to)), "r"(barrier), "l"(map), LC_LIST values      \
                 : "memory");                                                                 \
  }
#define LC_TILE(name, rank, coordinates, parameters, values)                            \
  LC_TMA_LOAD(name, #rank "d.shared::cluster.global", "[%2, {" coordinates "}], [%1];", \
              parameters, values)
#define LC_IM2COL(name, rank, coordinates, offsets, parameters, values) \
  LC_TMA_LOAD(name, #rank "d.shared::cluster.global.im2col",            \
              "[%2, {" coordinates "}], [%1], {" offsets "};", parameters, values)
LC_TILE(lc_tma_tile2, 2, "%3, %4", (int a, int b), ("r"(a), "r"(b)))
LC_TILE(lc_tma_tile3, 3, "%3, %4, %5", (int a, int b, int c), ("r"(a), "r"(b), "r"(c)))
LC_IM2COL(lc_tma_im2col3, 3, "%3, %4, %5", "%6", (int c, int w, int n, unsigned short dw),
          ("r"(c), "r"(w), "r"(n), "h"(dw)))
LC_IM2COL(lc_tma_im2col4, 4, "%3, %4, %5, %6", "%7, %8",
          (int c, int w, int h, int n, unsigned short dw, unsigned short dh),
          ("r"(c), "r"(w), "r"(h), "r"(n), "h"(dw), "h"(dh)))
LC_IM2COL(lc_tma_im2col5, 5, "%3, %4, %5, %6, %7", "%8, %9, %10",
          (int c, int w, int h, int d, int n, unsigned short dw, unsigned short dh,
           unsigned short dd),
          ("r"(c), "r"(w), "r"(h), "r"(d), "r"(n), "h"(dw), "h"(dh), "h"(dd)))

// The same box into L2 only. That is a hint, so it may come before the tensor is written.
LC_INLINE void lc_tma_prefetch3(const void *map, int a, int b, int c) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               ::"l"(map), "r"(a), "r"(b), "r"(c) : "memory");
}

// The low word of a matrix descriptor: the address in units of 16 bytes, and a leading offset of 1,
// which swizzled rows do not use.
LC_INLINE int lc_descriptor(const void *tile) { return (lc_window(tile) & 0x3FFFF) >> 4 | 1 << 16; }

// The high word: 1,024 bytes from one group of eight rows to the next, and the 128-byte swizzle.
LC_INLINE unsigned long long lc_whole_descriptor(unsigned low) {
  unsigned long long whole;
  asm("mov.b64 %0, {%1, %2};" : "=l"(whole) : "r"(low), "r"(1024 >> 4 | 1 << 30));
  return whole;
}

LC_INLINE void lc_wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

LC_INLINE void lc_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

#define lc_wgmma_wait(pending) \
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// Keeps the compiler from moving a use of the register over a fence or a wait.
LC_INLINE void lc_pin_register(float *sum) { asm volatile("" : "+f"(*sum)::"memory"); }

// A thread's sums, as the text and the operands of an instruction, by their count.
#define LC_NAMES16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define LC_NAMES32 LC_NAMES16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LC_NAMES48 LC_NAMES32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define LC_NAMES64 LC_NAMES48 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LC_NAMES80 LC_NAMES64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define LC_NAMES96 LC_NAMES80 \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define LC_NAMES112 LC_NAMES96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define LC_NAMES128 LC_NAMES112 \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define LC_SUMS4(s) "+f"((s)[0]), "+f"((s)[1]), "+f"((s)[2]), "+f"((s)[3])
#define LC_SUMS16(s) LC_SUMS4(s), LC_SUMS4(s + 4), LC_SUMS4(s + 8), LC_SUMS4(s + 12)
#define LC_SUMS32(s) LC_SUMS16(s), LC_SUMS16(s + 16)
#define LC_SUMS48(s) LC_SUMS32(s), LC_SUMS16(s + 32)
#define LC_SUMS64(s) LC_SUMS32(s), LC_SUMS32(s + 32)
#define LC_SUMS96(s) LC_SUMS64(s), LC_SUMS32(s + 64)
#define LC_SUMS128(s) LC_SUMS64(s), LC_SUMS64(s + 64)

// Adds to 64 by n sums the products over 32 bytes of k. A and B both lie with k innermost.
#define LC_WGMMA(name, n, count, descriptors, types, transposes)                         \
  LC_INLINE void name(float *sums, int a, int b) {                                       \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" LC_NAMES##count "}, " \
                 descriptors ", 1, 1, 1" transposes ";"                                  \
                 : LC_SUMS##count(sums)                                                  \
                 : "l"(lc_whole_descriptor(a)), "l"(lc_whole_descriptor(b)));            \
  }
#define LC_WGMMAS(n, count, descriptors)                                             \
  LC_WGMMA(lc_wgmma_fp16_n##n, n, count, descriptors, "k16.f32.f16.f16", ", 0, 0")   \
  LC_WGMMA(lc_wgmma_bf16_n##n, n, count, descriptors, "k16.f32.bf16.bf16", ", 0, 0") \
  LC_WGMMA(lc_wgmma_tf32_n##n, n, count, descriptors, "k8.f32.tf32.tf32", "")
LC_WGMMAS(32, 16, "%16, %17")
LC_WGMMAS(64, 32, "%32, %33")
LC_WGMMAS(96, 48, "%48, %49")
LC_WGMMAS(128, 64, "%64, %65")
LC_WGMMAS(192, 96, "%96, %97")
LC_WGMMAS(256, 128, "%128, %129")

// A store under a predicate. A branch around it would take in the arithmetic before it as well, and
// keep that from overlapping the next store's.
#define LC_STORE_IF(bytes, Bits, type, operands, ...)                                         \
  LC_INLINE void lc_store##bytes##_if(void *to, const void *registers, bool is_wanted) {      \
    Bits bits;                                                                                \
    memcpy(&bits, registers, bytes);                                                          \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; "                                     \
                 "@p st.global" type " [%0], " operands "; }"                                 \
                 ::"l"(__cvta_generic_to_global(to)), "r"(unsigned(is_wanted)), __VA_ARGS__); \
  }
LC_STORE_IF(2, unsigned short, ".b16", "%2", "h"(bits))
LC_STORE_IF(4, unsigned, ".b32", "%2", "r"(bits))
LC_STORE_IF(8, uint2, ".v2.b32", "{%2, %3}", "r"(bits.x), "r"(bits.y))
LC_STORE_IF(16, uint4, ".v4.b32", "{%2, %3, %4, %5}", "r"(bits.x), "r"(bits.y), "r"(bits.z),
            "r"(bits.w))

// nvcc may break up two plain loads side by side, and the pieces then fall on the same banks.
LC_INLINE void lc_load16_shared(float *to, const void *from) {
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
               : "r"(lc_window(from)) : "memory");
}
