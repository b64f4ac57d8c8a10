/* What the compiler tells the runtime about a model. */
#ifndef LC_PROGRAM_H
#define LC_PROGRAM_H

#include "common.h"

typedef struct {
  int32_t module;
  const char *name;
  uint32_t threads, shared_bytes;
} lc_kernel;

typedef struct {
  lc_space kind; /* LC_ARENA, LC_WEIGHTS or LC_SCALAR */
  lc_value value; /* an offset in that memory, or the scalar itself */
} lc_argument;

typedef struct {
  int32_t kernel, argument_count;
  int32_t is_volatile; /* its arguments are new in each run, or in each trip of a loop */
  lc_value blocks;
  const lc_argument *arguments;
} lc_step;

typedef struct {
  int32_t toolkit_major;     /* the CUDA release that the driver must know */
  int32_t oldest_capability; /* 80 for sm_80 */
  const char *weights, *weights_end;
  const char *const *modules;
  const lc_kernel *kernels;
  const lc_step *steps;
  int32_t module_count, kernel_count;
  /* A graph's addresses are fixed, so the callers' tensors are copied through the arena. */
  int64_t staging_offset, state_offset;
  int64_t fault_offset; /* of the flag that a bad index sets; -1 if no kernel has one */
  int64_t arena_bytes;
} lc_program;

extern const lc_program lc_model;

#endif
