#include "common.h"

#include <stddef.h>

enum { MAX_THREADS = 8192 }; /* as many CPUs as Linux supports */

const model_info *model_describe(void) { return &lc_info; }

model_status lc_check_create(const model_options *options, model_context **context) {
  if (!context) return MODEL_BAD_ARGUMENT;
  *context = NULL;
  if (options && (options->size < sizeof *options || options->device < 0 ||
                  options->threads < 0 || options->threads > MAX_THREADS))
    return MODEL_BAD_ARGUMENT;
  return MODEL_OK;
}

const char *model_status_text(model_status status) {
  switch (status) {
    case MODEL_OK: return "no error";
    case MODEL_BAD_ARGUMENT: return "a pointer is NULL, or an option is out of range";
    case MODEL_BAD_BATCH: return lc_library.bad_batch;
    case MODEL_OUT_OF_MEMORY: return "there is not enough memory for the context";
    case MODEL_NO_THREADS: return "the system refused to start a thread; ask for fewer";
    case MODEL_BAD_INDEX: return "an index in the inputs, or computed from them, is out of range";
    case MODEL_UNSUPPORTED_CPU:
      return "this CPU lacks instructions that the library uses; compile for an older target";
    case MODEL_NO_DRIVER:
      return "the library is for CUDA, and no working NVIDIA driver (libcuda.so.1) is found; "
             "install one, or compile with --target cpu";
    case MODEL_OLD_DRIVER:
      return "the NVIDIA driver is older than the nvcc that compiled the library; "
             "update the driver, or compile with an older nvcc";
    case MODEL_NO_DEVICE:
      return "the NVIDIA driver shows no GPU with that number; "
             "check the device option and CUDA_VISIBLE_DEVICES";
    case MODEL_UNSUPPORTED_GPU:
      return "this GPU is older than the architectures that the library was compiled for, or the "
             "library is for sm_90a, which runs on Hopper alone; name the GPU's own in the target, "
             "as in --target cuda:sm_75 for a T4, the oldest that layoutc supports";
    case MODEL_OUT_OF_DEVICE_MEMORY:
      return "the GPU has too little free memory for the weights and the arena; "
             "free some, or compile for a smaller batch";
    case MODEL_DEVICE_FAILED: return "a call to the NVIDIA driver failed";
    case MODEL_BAD_SHAPE: return "a size is out of range or does not fit; the shape error names it";
  }
  return "unknown status";
}
