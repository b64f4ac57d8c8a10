// Single instructions that TIR has no words for. This stands before the kernels of every module.
#define LC_INLINE static __device__ __forceinline__

extern __shared__ __align__(1024) unsigned char lc_shared_memory[];

LC_INLINE void *lc_shared(int offset) { return lc_shared_memory + offset; }

LC_INLINE unsigned lc_window(const void *shared) { return __cvta_generic_to_shared(shared); }

template <class Bits>
LC_INLINE void lc_put_shared(void *to, Bits bits) { *static_cast<Bits *>(to) = bits; }

// Left to itself, nvcc cuts some wide stores to shared memory into words, whose banks conflict.
LC_INLINE void lc_put_shared(void *to, uint2 bits) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};"
               ::"r"(lc_window(to)), "r"(bits.x), "r"(bits.y) : "memory");
}

LC_INLINE void lc_put_shared(void *to, uint4 bits) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               ::"r"(lc_window(to)), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w) : "memory");
}

// Between aligned memory and registers, in one access.
#define LC_MOVES(bytes, Bits)                                        \
  LC_INLINE void lc_load##bytes(void *registers, const void *from) { \
    Bits bits = *static_cast<const Bits *>(from);                    \
    memcpy(registers, &bits, bytes);                                 \
  }                                                                  \
  LC_INLINE void lc_store##bytes(void *to, const void *registers) {  \
    Bits bits;                                                       \
    memcpy(&bits, registers, bytes);                                 \
    if (__isShared(to)) lc_put_shared(to, bits);                     \
    else *static_cast<Bits *>(to) = bits;                            \
  }
LC_MOVES(2, unsigned short)
LC_MOVES(4, unsigned)
LC_MOVES(8, uint2)
LC_MOVES(16, uint4)

// From global to shared memory in the background, or zeros if the source is not `present`.
#define LC_CP_ASYNC(bytes, cache)                                               \
  LC_INLINE void lc_cp_async##bytes(void *to, const void *from, bool present) { \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], " #bytes ", %2;" \
                 ::"r"(lc_window(to)), "l"(__cvta_generic_to_global(from)),     \
                 "r"(present ? bytes : 0));                                     \
  }
LC_CP_ASYNC(4, "ca")
LC_CP_ASYNC(8, "ca")
LC_CP_ASYNC(16, "cg")

LC_INLINE void lc_cp_async_commit() { asm volatile("cp.async.commit_group;"); }

#define lc_cp_async_wait(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// Four matrices of 8 rows by 16 bytes. Each lane names one row.
#define LC_LDMATRIX(name, modifier)                                                           \
  LC_INLINE void name(unsigned *to, const void *row) {                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                         \
                 : "r"(lc_window(row)));                                                      \
  }
LC_LDMATRIX(lc_ldmatrix, "")
LC_LDMATRIX(lc_ldmatrix_trans, ".trans")

LC_INLINE unsigned lc_round_tf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

// 16×8 sums, over 32 bytes of k.
#define LC_MMA(name, shape, type)                                                          \
  LC_INLINE void lc_mma_##name(float *sums, const unsigned *a, const unsigned *b) {        \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                    \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                  \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));               \
  }
LC_MMA(tf32, "m16n8k8", "tf32")
LC_MMA(fp16, "m16n8k16", "f16")
LC_MMA(bf16, "m16n8k16", "bf16")

// Over 16 bytes of k, which is all that Turing has.
LC_INLINE void lc_mma_fp16_k8(float *sums, const unsigned *a, const unsigned *b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]));
}

// Gives the count of those that came earlier, and after the `last` starts from zero again. With a
// barrier on either side, what any block stored before it is visible to the whole of a later one.
LC_INLINE int lc_count_arrival(void *counter, int last) {
  int earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(__cvta_generic_to_global(counter)), "r"(last)
               : "memory");
  return earlier;
}

// Where threads may store at once, and any one of their values may stay. Plain stores would race.
LC_INLINE void lc_store_relaxed(void *to, int value) {
  asm volatile("st.relaxed.gpu.b32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

// 16 bytes that another block of this launch has stored.
LC_INLINE void lc_load16_l2(void *to, const void *from) {
  float4 sums;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(sums.x), "=f"(sums.y), "=f"(sums.z), "=f"(sums.w)
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  memcpy(to, &sums, sizeof sums);
}
