/* What the compiler tells the runtime about a model. */
#ifndef LC_PROGRAM_H
#define LC_PROGRAM_H

#include "common.h"

/* Everything that a step can address, as one thread sees it. */
typedef struct {
  const char *weights;
  char *arena, *state;
  char *thread;
  int32_t *fault; /* set by a kernel that meets a bad index */
  const void *const *inputs;
  void *const *outputs;
  const int64_t *values;
} lc_memory;

/* A step's tasks fall into equal rounds. Those of a round are independent, and all end before the
 * next round starts. */
typedef struct {
  void (*run)(const lc_memory *memory, int64_t begin, int64_t end);
  lc_value tasks, rounds;
  int64_t last_needed; /* the latest step of its entry point that it depends on, or -1 */
} lc_step;

typedef struct {
  int64_t thread_bytes;
  const char *weights, *weights_end;
  int64_t loaded_bytes; /* of further weights, which `load` computes into the memory before those */
  void (*load)(const lc_memory *memory);
  const lc_step *steps;
  int (*cpu_is_supported)(void);
} lc_program;

extern const lc_program lc_model;

#endif
