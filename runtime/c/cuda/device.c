#include "device.h"

#include <pthread.h>
#include <stdlib.h>

#include "program.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lc_device *devices;
static int is_forked; /* from a process that had opened the driver, which a child cannot use */

/* Another thread may have held the lock, or one of the driver's own. */
static void after_fork_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  is_forked = cu.Init != NULL;
}

__attribute__((constructor)) static void watch_for_forks(void) {
  pthread_atfork(NULL, NULL, after_fork_in_child);
}

static model_status refuse_child(void) {
  lc_last_failure = (lc_failure){
      "CUDA was in use before this process was forked; spawn it, or fork before the first run"};
  return MODEL_DEVICE_FAILED;
}

model_status lc_device_enter(const lc_device *device) {
  return is_forked ? refuse_child() : LC_CALL(CtxPushCurrent, device->primary);
}

int lc_device_try_enter(const lc_device *device) {
  return !is_forked && cu.CtxPushCurrent(device->primary) == 0;
}

void lc_device_leave(void) {
  cu_handle left;
  cu.CtxPopCurrent(&left);
}

static model_status load_code(lc_device *device) {
  for (int i = 0; i < lc_model.module_count; i++)
    LC_TRY(ModuleLoadData, &device->modules[i], lc_model.modules[i]);
  for (int i = 0; i < lc_model.kernel_count; i++) {
    const lc_kernel *kernel = &lc_model.kernels[i];
    cu_handle *function = &device->functions[i];
    LC_TRY(ModuleGetFunction, function, device->modules[kernel->module], kernel->name);
    LC_TRY(FuncSetAttribute, *function, CU_MAX_DYNAMIC_SHARED_BYTES, kernel->shared_bytes);
  }
  return MODEL_OK;
}

/* Even a synchronous copy from pageable memory may return before its bytes land, so this one has a
 * stream to wait for. */
static model_status load_weights(lc_device *device) {
  size_t bytes = lc_model.weight_bytes;
  if (!bytes) return MODEL_OK;
  cu_handle stream;
  LC_TRY(MemAlloc, &device->weights, bytes);
  LC_TRY(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  uintptr_t weights = (uintptr_t)lc_model.weights;
  model_status status = weights == (uintptr_t)lc_model.weights_end
                            ? LC_CALL(MemsetD32Async, device->weights, 0, bytes / 4, stream)
                            : LC_CALL(MemcpyAsync, device->weights, weights, bytes, stream);
  if (status == MODEL_OK) status = LC_CALL(StreamSynchronize, stream);
  cu.StreamDestroy(stream);
  return status;
}

static model_status open_device(lc_device *device) {
  int major, minor;
  LC_TRY(DeviceGet, &device->id, device->ordinal);
  LC_TRY(DeviceGetAttribute, &major, CU_COMPUTE_CAPABILITY_MAJOR, device->id);
  LC_TRY(DeviceGetAttribute, &minor, CU_COMPUTE_CAPABILITY_MINOR, device->id);
  int capability = 10 * major + minor;
  if (capability < lc_model.oldest_capability || capability > lc_model.newest_capability)
    return MODEL_UNSUPPORTED_GPU;
  LC_TRY(DeviceGetAttribute, &device->multiprocessors, CU_MULTIPROCESSOR_COUNT, device->id);
  LC_TRY(DevicePrimaryCtxRetain, &device->primary, device->id);

  model_status status = lc_device_enter(device);
  if (status != MODEL_OK) return status;
  status = load_code(device);
  if (status == MODEL_OK) status = load_weights(device);
  lc_device_leave();
  return status;
}

/* Also undoes an open_device that failed half way. */
static void close_device(lc_device *device) {
  if (device->primary && lc_device_try_enter(device)) {
    if (device->weights) cu.MemFree(device->weights);
    for (int i = 0; i < lc_model.module_count; i++)
      if (device->modules[i]) cu.ModuleUnload(device->modules[i]);
    lc_device_leave();
  }
  if (device->primary) cu.DevicePrimaryCtxRelease(device->id);
  free(device);
}

static model_status add_device(int ordinal, lc_device **result) {
  int version;
  model_status status = lc_driver_open(&version);
  if (status != MODEL_OK) return status;
  size_t handles = lc_model.module_count + lc_model.kernel_count;
  lc_device *device = calloc(1, sizeof *device + handles * sizeof(cu_handle));
  if (!device) return MODEL_OUT_OF_MEMORY;
  *device = (lc_device){.next = devices, .ordinal = ordinal, .driver_version = version};
  device->modules = (cu_handle *)(device + 1);
  device->functions = device->modules + lc_model.module_count;

  status = open_device(device);
  if (status == MODEL_OK) *result = devices = device;
  else close_device(device);
  return status;
}

model_status lc_device_acquire(int ordinal, lc_device **result) {
  if (is_forked) return refuse_child();
  pthread_mutex_lock(&lock);
  lc_device *device = devices;
  while (device && device->ordinal != ordinal) device = device->next;
  model_status status = device ? MODEL_OK : add_device(ordinal, &device);
  if (status == MODEL_OK) (*result = device)->users++;
  pthread_mutex_unlock(&lock);
  return status;
}

void lc_device_release(lc_device *device) {
  if (is_forked) return;
  pthread_mutex_lock(&lock);
  if (--device->users == 0) {
    lc_device **link = &devices;
    while (*link != device) link = &(*link)->next;
    *link = device->next;
    close_device(device);
  }
  pthread_mutex_unlock(&lock);
}
