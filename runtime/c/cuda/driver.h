/* The part of NVIDIA's driver API that the runtime uses, found with dlopen. */
#ifndef LC_DRIVER_H
#define LC_DRIVER_H

#include <stddef.h>

#include "common.h"

typedef void *cu_handle; /* a context, module, function, stream, event or graph */
typedef unsigned long long cu_pointer;

enum {
  CU_MULTIPROCESSOR_COUNT = 16,
  CU_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_COMPUTE_CAPABILITY_MINOR = 76,
  CU_MAX_DYNAMIC_SHARED_BYTES = 8,
  CU_STREAM_NON_BLOCKING = 1,
  CU_EVENT_DISABLE_TIMING = 2,
  CU_POINTER_CONTEXT = 1,
  CU_POINTER_MEMORY_TYPE = 2,
  CU_POINTER_IS_MANAGED = 8,
  CU_POINTER_DEVICE_ORDINAL = 9,
  CU_MEMORY_TYPE_DEVICE = 2,
  CU_PORT_PROGRAMMATIC = 1,
  CU_DEPENDENCY_PROGRAMMATIC = 1,
  CU_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
};

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
} cu_shape;

typedef struct { /* CUDA_KERNEL_NODE_PARAMS_v1 */
  cu_handle function;
  cu_shape shape;
  void **arguments, **extra;
} cu_kernel_call;

typedef struct {
  int id;
  _Alignas(8) unsigned value[16];
} cu_launch_attribute;

typedef struct {
  cu_shape shape;
  cu_handle stream;
  cu_launch_attribute *attributes;
  unsigned attribute_count;
} cu_launch_config;

typedef struct { /* CUgraphEdgeData */
  unsigned char from_port, to_port, type, reserved[5];
} cu_edge;

typedef struct {
  _Alignas(128) uint64_t words[16];
} cu_tensor_map;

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
  X(PointerGetAttributes, "", unsigned, int *, void **, cu_pointer)                        \
  X(MemcpyAsync, "", cu_pointer, cu_pointer, size_t, cu_handle)                            \
  X(MemsetD32Async, "", cu_pointer, unsigned, size_t, cu_handle)                           \
  X(StreamCreate, "", cu_handle *, unsigned)                                               \
  X(StreamDestroy, "_v2", cu_handle)                                                       \
  X(StreamSynchronize, "", cu_handle)                                                      \
  X(StreamWaitEvent, "", cu_handle, cu_handle, unsigned)                                   \
  X(EventCreate, "", cu_handle *, unsigned)                                                \
  X(EventRecord, "", cu_handle, cu_handle)                                                 \
  X(EventElapsedTime, "", float *, cu_handle, cu_handle)                                   \
  X(EventSynchronize, "", cu_handle)                                                       \
  X(EventDestroy, "_v2", cu_handle)                                                        \
  X(GraphCreate, "", cu_handle *, unsigned)                                                \
  X(GraphAddKernelNode, "", cu_handle *, cu_handle, const cu_handle *, size_t,             \
    const cu_kernel_call *)                                                                \
  X(GraphAddEventRecordNode, "", cu_handle *, cu_handle, const cu_handle *, size_t,        \
    cu_handle)                                                                             \
  X(GraphInstantiateWithFlags, "", cu_handle *, cu_handle, unsigned long long)             \
  X(GraphExecKernelNodeSetParams, "", cu_handle, cu_handle, const cu_kernel_call *)        \
  X(GraphUpload, "", cu_handle, cu_handle)                                                 \
  X(GraphLaunch, "", cu_handle, cu_handle)                                                 \
  X(GraphDestroy, "", cu_handle)                                                           \
  X(GraphExecDestroy, "", cu_handle)                                                       \
  X(LaunchKernel, "", cu_handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, cu_handle, void **, void **)

/* Drivers have these from 12.3 on. A library that has no need of them loads without them. */
#define LC_HOPPER_FUNCTIONS(X)                                                             \
  X(GraphAddDependencies, "_v2", cu_handle, const cu_handle *, const cu_handle *,          \
    const cu_edge *, size_t)                                                               \
  X(LaunchKernelEx, "", const cu_launch_config *, cu_handle, void **, void **)             \
  X(TensorMapEncodeTiled, "", cu_tensor_map *, int, uint32_t, cu_pointer,                  \
    const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *, int, int,      \
    int, int)                                                                              \
  X(TensorMapEncodeIm2col, "", cu_tensor_map *, int, uint32_t, cu_pointer,                 \
    const uint64_t *, const uint64_t *, const int *, const int *, uint32_t, uint32_t,      \
    const uint32_t *, int, int, int, int)

#define LC_DECLARE(name, suffix, ...) int (*name)(__VA_ARGS__);
typedef struct {
  LC_DRIVER_FUNCTIONS(LC_DECLARE)
  LC_HOPPER_FUNCTIONS(LC_DECLARE)
} lc_driver;

extern lc_driver cu;

/* Fills `cu`, and initialises the driver. Its version is 12040 for 12.4. Calls must take turns. */
model_status lc_driver_open(int *version);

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
