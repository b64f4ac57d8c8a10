// Single instructions that TIR has no words for. This stands before the kernels of every module.
#define LC_INLINE static __device__ __forceinline__

extern __shared__ __align__(128) unsigned char lc_shared_memory[];

LC_INLINE void *lc_shared(int offset) { return lc_shared_memory + offset; }

LC_INLINE unsigned lc_window(const void *shared) { return __cvta_generic_to_shared(shared); }

// Between aligned memory and registers, in one access.
#define LC_MOVES(bytes, Bits)                                      \
  LC_INLINE void lc_load##bytes(void *registers, const void *from) { \
    Bits bits = *static_cast<const Bits *>(from);                  \
    memcpy(registers, &bits, bytes);                               \
  }                                                                \
  LC_INLINE void lc_store##bytes(void *to, const void *registers) {  \
    Bits bits;                                                     \
    memcpy(&bits, registers, bytes);                               \
    *static_cast<Bits *>(to) = bits;                               \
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
LC_CP_ASYNC(16, "cg")

LC_INLINE void lc_cp_async_commit() { asm volatile("cp.async.commit_group;"); }

#define lc_cp_async_wait(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// Four matrices of 8 rows by 16 bytes. Each lane names one row.
LC_INLINE void lc_ldmatrix(unsigned *to, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(lc_window(row)));
}

// Tensor cores would cut off the low bits, and that bias grows with every layer.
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
