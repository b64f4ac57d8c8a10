/* The part of NVIDIA's driver API that the runtime uses, found with dlopen. */
#ifndef LC_DRIVER_H
#define LC_DRIVER_H

#include <stddef.h>

#include "common.h"

typedef void *cu_handle; /* a context, module, function, stream, event or graph */
typedef unsigned long long cu_pointer;

enum {
  CU_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_COMPUTE_CAPABILITY_MINOR = 76,
  CU_MAX_DYNAMIC_SHARED_BYTES = 8,
  CU_STREAM_NON_BLOCKING = 1,
  CU_EVENT_DISABLE_TIMING = 2,
  CU_CAPTURE_THREAD_LOCAL = 1,
};

/* Each function's name, the suffix of the version that is meant, and its parameters. */
#define LC_DRIVER_FUNCTIONS(X)                                                             \
  X(Init, "", unsigned)                                                                    \
  X(GetErrorName, "", int, const char **)                                                  \
  X(DriverGetVersion, "", int *)                                                           \
  X(DeviceGet, "", int *, int)                                                             \
  X(DeviceGetAttribute, "", int *, int, int)                                               \
  X(DevicePrimaryCtxRetain, "", cu_handle *, int)                                          \
  X(DevicePrimaryCtxRelease, "_v2", int)                                                   \
  X(CtxPushCurrent, "_v2", cu_handle)                                                      \
  X(CtxPopCurrent, "_v2", cu_handle *)                                                     \
  X(ModuleLoadData, "", cu_handle *, const void *)                                         \
  X(ModuleUnload, "", cu_handle)                                                           \
  X(ModuleGetFunction, "", cu_handle *, cu_handle, const char *)                           \
  X(FuncSetAttribute, "", cu_handle, int, int)                                             \
  X(MemAlloc, "_v2", cu_pointer *, size_t)                                                 \
  X(MemFree, "_v2", cu_pointer)                                                            \
  X(MemcpyAsync, "", cu_pointer, cu_pointer, size_t, cu_handle)                            \
  X(MemsetD32Async, "", cu_pointer, unsigned, size_t, cu_handle)                           \
  X(StreamCreate, "", cu_handle *, unsigned)                                               \
  X(StreamDestroy, "_v2", cu_handle)                                                       \
  X(StreamSynchronize, "", cu_handle)                                                      \
  X(StreamWaitEvent, "", cu_handle, cu_handle, unsigned)                                   \
  X(StreamBeginCapture, "_v2", cu_handle, int)                                             \
  X(StreamEndCapture, "", cu_handle, cu_handle *)                                          \
  X(EventCreate, "", cu_handle *, unsigned)                                                \
  X(EventRecord, "", cu_handle, cu_handle)                                                 \
  X(EventSynchronize, "", cu_handle)                                                       \
  X(EventDestroy, "_v2", cu_handle)                                                        \
  X(GraphInstantiateWithFlags, "", cu_handle *, cu_handle, unsigned long long)             \
  X(GraphLaunch, "", cu_handle, cu_handle)                                                 \
  X(GraphDestroy, "", cu_handle)                                                           \
  X(GraphExecDestroy, "", cu_handle)                                                       \
  X(LaunchKernel, "", cu_handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, cu_handle, void **, void **)

#define LC_DECLARE(name, suffix, ...) int (*name)(__VA_ARGS__);
typedef struct {
  LC_DRIVER_FUNCTIONS(LC_DECLARE)
} lc_driver;

extern lc_driver cu;

/* Fills `cu`, and initialises the driver. Calls must take turns. */
model_status lc_driver_open(int toolkit_major);

/* What model_driver_error tells. */
typedef struct {
  char text[128];
} lc_failure;

extern _Thread_local lc_failure lc_last_failure;

/* Also notes a failure, for model_driver_error. */
model_status lc_status_of(const char *function, int result);

/* Calls the driver, and gives a status. */
#define LC_CALL(name, ...) lc_status_of("cu" #name, cu.name(__VA_ARGS__))

/* Calls the driver, and returns from the calling function if that fails. */
#define LC_TRY(...)                              \
  do {                                           \
    model_status status_ = LC_CALL(__VA_ARGS__); \
    if (status_ != MODEL_OK) return status_;     \
  } while (0)

#endif
