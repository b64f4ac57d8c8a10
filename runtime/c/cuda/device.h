/* The model's code and weights on one GPU, which all contexts on that GPU share. */
#ifndef LC_DEVICE_H
#define LC_DEVICE_H

#include "driver.h"

typedef struct lc_device {
  struct lc_device *next;
  int ordinal, id, users;
  int multiprocessors, driver_version;
  cu_handle primary; /* the driver's context, shared with the application's own CUDA */
  cu_pointer weights;
  cu_handle *modules, *functions;
} lc_device;

model_status lc_device_acquire(int ordinal, lc_device **device);
void lc_device_release(lc_device *device);

/* Makes the GPU current on this thread, until lc_device_leave brings back what was before. */
model_status lc_device_enter(const lc_device *device);
void lc_device_leave(void);

/* For cleaning up, where a failure must not hide the one before it. True if it has entered. */
int lc_device_try_enter(const lc_device *device);

#endif
