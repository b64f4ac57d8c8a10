/* A library that holds a part for each device. See codegen/emit/placed.py. */
#ifndef LC_PROGRAM_H
#define LC_PROGRAM_H

#include "common.h"

/* So many bytes into the state of the part with this number, or into this input or output. */
typedef struct {
  lc_space space;
  int32_t number;
  int64_t offset;
} lc_place;

typedef struct {
  enum { LC_END, LC_RUN, LC_COPY, LC_AWAIT } action;
  int32_t number; /* of the part's entry point, or of the copy */
  lc_place from, to;
  int64_t bytes;
} lc_instruction;

/* A part's contexts are of its own kind, and only its functions look into them. */
typedef model_status lc_create(const model_options *, model_context **);
typedef void lc_destroy(model_context *);
typedef model_status lc_call(model_context *, int32_t, const void *const *, void *const *);
typedef model_status lc_transfer(model_context *, int64_t, void *, int64_t, int32_t);
typedef uintptr_t lc_state_address(model_context *);
typedef const char *lc_driver_error(void);

#define LC_DECLARE_PART(p)            \
  lc_create p##_create;               \
  lc_destroy p##_destroy;             \
  lc_call p##_call;                   \
  lc_transfer p##_transfer;           \
  lc_state_address p##_state_address; \
  lc_driver_error p##_driver_error;
#define LC_PART(p) \
  p##_create, p##_destroy, p##_call, p##_transfer, p##_state_address, p##_driver_error

typedef struct {
  lc_create *create;
  lc_destroy *destroy;
  lc_call *call;
  lc_transfer *transfer;
  lc_state_address *state_address;
  lc_driver_error *driver_error;
  int32_t gpu;                          /* -1 for the CPU */
  int64_t kept_bytes;                   /* of the whole's state, which is the parts' end to end */
  const lc_instruction *const *scripts; /* for each entry point of the whole */
} lc_part;

typedef struct {
  const lc_part *parts;
  int32_t part_count, copy_count;
} lc_program;

extern const lc_program lc_model;

#endif
