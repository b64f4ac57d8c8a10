// Barriers that only some warps of a block meet at. `threads` counts those that wait and those
// that only arrive. What a thread has accessed before either is done when the wait ends.

LC_INLINE void lc_bar_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

LC_INLINE void lc_bar_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
