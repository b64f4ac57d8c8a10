#include "driver.h"

#include <dlfcn.h>
#include <stdio.h>

#include "program.h"

enum {
  CU_OUT_OF_MEMORY = 2,
  CU_STUB_LIBRARY = 34,
  CU_NO_DEVICE = 100,
  CU_INVALID_DEVICE = 101,
  CU_NO_BINARY_FOR_GPU = 209,
  CU_UNSUPPORTED_PTX_VERSION = 222,
  CU_SYSTEM_DRIVER_MISMATCH = 803,
};

lc_driver cu;
_Thread_local lc_failure lc_last_failure;

const char *model_driver_error(void) { return lc_last_failure.text; }

static void note_failure(const char *function, int result) {
  const char *name;
  if (cu.GetErrorName(result, &name)) name = "an unknown error";
  snprintf(lc_last_failure.text, sizeof lc_last_failure.text, "%s returned %s (%d)", function, name,
           result);
}

model_status lc_status_of(const char *function, int result) {
  if (!result) return MODEL_OK;
  note_failure(function, result);
  switch (result) {
    case CU_OUT_OF_MEMORY: return MODEL_OUT_OF_DEVICE_MEMORY;
    case CU_STUB_LIBRARY:
    case CU_SYSTEM_DRIVER_MISMATCH: return MODEL_NO_DRIVER;
    case CU_NO_DEVICE:
    case CU_INVALID_DEVICE: return MODEL_NO_DEVICE;
    case CU_NO_BINARY_FOR_GPU: return MODEL_UNSUPPORTED_GPU;
    case CU_UNSUPPORTED_PTX_VERSION: return MODEL_OLD_DRIVER;
    default: return MODEL_DEVICE_FAILED;
  }
}

/* The driver is never unloaded: once initialised, it has threads of its own. */
static model_status find_functions(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!library) return MODEL_NO_DRIVER;
  lc_driver found = {0};
  int missing = 0;
#define LC_FIND(name, suffix, ...) missing += !(found.name = dlsym(library, "cu" #name suffix));
  LC_DRIVER_FUNCTIONS(LC_FIND)
  if (lc_model.needs_hopper) {
    LC_HOPPER_FUNCTIONS(LC_FIND)
  }
  dlclose(library);
  if (missing) return MODEL_OLD_DRIVER;
  cu = found;
  return MODEL_OK;
}

model_status lc_driver_open(int *version) {
  model_status status = cu.Init ? MODEL_OK : find_functions();
  if (status != MODEL_OK) return status;
  LC_TRY(Init, 0);
  LC_TRY(DriverGetVersion, version);
  return *version / 1000 < lc_model.toolkit_major ? MODEL_OLD_DRIVER : MODEL_OK;
}
