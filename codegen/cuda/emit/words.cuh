// Products of narrow integers that are packed in words.

// lc_mma_int8 and lc_mma_binary: 16×8 sums, over 32 bytes of k.
#define LC_INTEGER_MMA(name, instruction)                                                  \
  LC_INLINE void lc_mma_##name(int *sums, const unsigned *a, const unsigned *b) {          \
    asm("mma.sync.aligned." instruction                                                    \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));               \
  }
LC_INTEGER_MMA(int8, "m16n8k32.row.col.s32.u8.s8.s32")
LC_INTEGER_MMA(binary, "m16n8k256.row.col.s32.b1.b1.s32.xor.popc")

LC_INLINE int lc_dot_int8(int sum, int a, int b) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

LC_INLINE int lc_dot_int16(int sum, int a, int b) {
  return sum + (unsigned)((a & 0xffff) * (short)b + (a >> 16) * (b >> 16));
}

LC_INLINE int lc_dot_binary(int sum, int a, int b) { return sum + __popc(a ^ b); }
