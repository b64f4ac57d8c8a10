/* What the compiler tells the runtime about a model. */
#ifndef LC_PROGRAM_H
#define LC_PROGRAM_H

#include "common.h"

/* See GridLaunch, in codegen/cuda/loops/block.py. */
typedef struct {
  int32_t module;
  const char *name;
  uint32_t threads, shared_bytes, blocks_per_multiprocessor;
  int32_t is_dependent;
} lc_kernel;

enum { LC_MAP_RANK = 5 };

/* See codegen/cuda/tensor_map.py. Its `dtype` and `swizzle` are in the driver's numbers. */
typedef struct {
  int32_t is_im2col, dtype, item_bytes, rank, swizzle;
  lc_value offset, dims[LC_MAP_RANK], strides[LC_MAP_RANK - 1];
  uint32_t element_strides[LC_MAP_RANK];
  uint32_t box[LC_MAP_RANK]; /* for im2col, its channels and its pixels */
  lc_value lower[LC_MAP_RANK - 2], upper[LC_MAP_RANK - 2];
} lc_tensor_map;

typedef struct {
  lc_space kind;            /* LC_ARENA, LC_WEIGHTS, LC_INPUT, LC_OUTPUT or LC_SCALAR */
  int32_t port;             /* which of the entry's inputs, and then outputs */
  lc_value value;           /* an offset in that memory, or the scalar itself */
  const lc_tensor_map *map; /* if not NULL, this map of the address is passed in its place */
} lc_argument;

typedef struct {
  int32_t kernel;
  int32_t is_volatile; /* its arguments are new in each run, or in each trip of a loop */
  lc_value blocks;
  int32_t argument_count;
  const lc_argument *arguments;
  /* Both lists end with 0. */
  const int32_t *slots;   /* of the run's values that it is launched with */
  const int32_t *follows; /* how far back each step is that must end before it starts */
} lc_step;

typedef struct {
  int32_t toolkit_major;                        /* the CUDA release that the driver must know */
  int32_t oldest_capability, newest_capability; /* 80 for sm_80 */
  int32_t needs_hopper;                         /* for tensor maps or dependent launches */
  const char *weights, *weights_end;
  int64_t weight_bytes; /* a library for tuning embeds none, and runs on zeros */
  const char *const *modules;
  const lc_kernel *kernels;
  const lc_step *steps;
  int32_t module_count, kernel_count;
  int32_t most_arguments, most_steps, most_ports; /* of one step, and of one entry */
  /* A context has one allocation, with these after the intermediate tensors. */
  int64_t staging_offset, state_offset;
  int64_t counters_offset; /* from here to the end, all starts as zeros */
  int64_t fault_offset;    /* of the flag that a bad index sets; -1 if no kernel has one */
  int64_t arena_bytes;
} lc_program;

extern const lc_program lc_model;

#endif
