// The driver's devices, contexts, modules and memory, and the functions that tests steer it with.
#include "calls.h"
#include "fatbin.h"

namespace {

Context &primary(int device) {
  if (device < 0 || device >= state.settings.devices) fail(INVALID_DEVICE, "no device ", device);
  state.contexts[device].device = device;
  return state.contexts[device];
}

unsigned shared_limit() {
  switch (state.settings.capability) {
    case 75: return 64 << 10;
    case 80: case 87: return 163 << 10;
    case 90: case 100: return 227 << 10;
    default: return 99 << 10;
  }
}

// Clocks, in kHz, and the width of the bus are an A100's.
int attribute_value(int attribute) {
  enum { CLOCK = 13, MULTIPROCESSORS = 16, MEMORY_CLOCK = 36, BUS_BITS = 37, MAJOR = 75, MINOR = 76 };
  switch (attribute) {
    case CLOCK: return 1'410'000;
    case MULTIPROCESSORS: return state.settings.multiprocessors;
    case MEMORY_CLOCK: return 1'215'000;
    case BUS_BITS: return 5120;
    case MAJOR: return state.settings.capability / 10;
    case MINOR: return state.settings.capability % 10;
    default: fail(INVALID_VALUE, "the stand-in does not know device attribute ", attribute);
  }
}

const char *taken(std::string &lines) {
  static std::string last;
  std::lock_guard guard(state.lock);
  return (last = std::exchange(lines, "")).c_str();
}

}  // namespace

EXPORT Settings *standin_settings() { return &state.settings; }
EXPORT const char *standin_take_errors() { return taken(state.errors); }
EXPORT const char *standin_take_launches() { return taken(state.launches); }
EXPORT int standin_calls(const char *name) {
  std::lock_guard guard(state.lock);
  return state.calls[name];
}
EXPORT uint64_t standin_copied_bytes() { return state.copied_bytes; }
EXPORT uint64_t standin_used_memory(int device) { return state.memory.used(device); }

// All that a leak would leave: objects, references to contexts, and this thread's pushed ones.
EXPORT int standin_live() {
  int count = state.objects.size() + State::current.size();
  for (const Context &context : state.contexts) count += context.retained;
  return count;
}

RELEASE(cuInit, (unsigned flags), {
  if (flags) fail(INVALID_VALUE, "the flags must be 0");
  if (!state.settings.devices) fail(NO_DEVICE, "there is no device");
  state.is_initialised = true;
})

// It knows only the results that tests ask about.
EXPORT int cuGetErrorName(int result, const char **name) {
  *name = result == UNKNOWN         ? "CUDA_ERROR_UNKNOWN"
          : result == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
                                    : nullptr;
  return *name ? SUCCESS : INVALID_VALUE;
}

CALL(cuDriverGetVersion, (int *version), { *version = state.settings.version; })
CALL(cuDeviceGetUuid_v2, (char *uuid, int device), { std::fill_n(uuid, 16, primary(device).device); })
CALL(cuDeviceGetCount, (int *count), { *count = state.settings.devices; })
CALL(cuDeviceGet, (int *device, int ordinal), { *device = primary(ordinal).device; })

CALL(cuDeviceGetAttribute, (int *value, int attribute, int device), {
  primary(device);
  *value = attribute_value(attribute);
})

CALL(cuDeviceGetName, (char *name, int size, int device), {
  primary(device);
  snprintf(name, size, "Stand-in sm_%d", state.settings.capability);
})

CALL(cuDevicePrimaryCtxRetain, (Context **context, int device), {
  (*context = &primary(device))->retained++;
})

RELEASE(cuDevicePrimaryCtxRelease_v2, (int device), {
  if (!state.contexts[device].retained) fail(INVALID_CONTEXT, "the context is not retained");
  state.contexts[device].retained--;
})

RELEASE(cuCtxPushCurrent_v2, (Context *context), {
  if (!context || !context->retained) fail(INVALID_CONTEXT, "the context is not retained");
  State::current.push_back(context);
})

RELEASE(cuCtxPopCurrent_v2, (Context **context), {
  *context = &state.context();
  State::current.pop_back();
})

CALL(cuCtxGetCurrent, (Context **context), {
  *context = State::current.empty() ? nullptr : State::current.back();
})

CALL(cuModuleLoadData, (Handle *handle, const char *image), {
  Ptx ptx = ptx_in(image);
  if (ptx.capability > state.settings.capability) fail(NO_BINARY_FOR_GPU, "the PTX is too new");
  std::vector<uint64_t> tables;
  Kernels kernels = parse_ptx(ptx.text, state.memory, tables);
  Module &module = state.create<Module>(handle);
  module.tables = tables;
  for (auto &[name, kernel] : kernels) module.functions[name] = {kernel, module.device};
})

RELEASE(cuModuleUnload, (Handle handle), {
  for (uint64_t table : state.find<Module>(handle).tables) state.memory.free(table);
  state.destroy<Module>(handle);
})

CALL(cuModuleGetFunction, (Function **function, Handle module, const char *name), {
  auto &functions = state.find<Module>(module).functions;
  if (!functions.count(name)) fail(NOT_FOUND, "the module has no ", name);
  *function = &functions[name];
})

CALL(cuFuncSetAttribute, (Function *function, int attribute, unsigned value), {
  constexpr int MAX_DYNAMIC_SHARED_BYTES = 8;
  if (attribute != MAX_DYNAMIC_SHARED_BYTES || value > shared_limit())
    fail(INVALID_VALUE, "the device does not grant ", value, " bytes of shared memory");
  function->max_shared_bytes = value;
})

CALL(cuMemAlloc_v2, (uint64_t *address, size_t size), {
  int device = state.context().device;
  if (!size) fail(INVALID_VALUE, "the size is 0");
  if (state.memory.used(device) + size > state.settings.memory) fail(OUT_OF_MEMORY, "out of memory");
  *address = state.memory.allocate(device, size).start;
  (state.objects[Handle(*address)] = std::make_unique<Buffer>())->device = device;
})

RELEASE(cuMemFree_v2, (uint64_t address), {
  state.destroy<Buffer>(Handle(address));
  state.memory.free(address);
})

// Host memory gets zeros, as all does that the driver has not registered.
CALL(cuPointerGetAttributes, (unsigned count, const int *attributes, void **values, uint64_t address), {
  enum { CONTEXT = 1, MEMORY_TYPE = 2, IS_MANAGED = 8, DEVICE_ORDINAL = 9, DEVICE_MEMORY = 2 };
  bool is_device = address >= Memory::FIRST;
  int device = is_device ? state.memory.find(address, 1).device : 0;
  for (unsigned at = 0; at < count; at++) {
    switch (attributes[at]) {
      case CONTEXT: *(Context **)values[at] = is_device ? &state.contexts[device] : nullptr; break;
      case MEMORY_TYPE: *(unsigned *)values[at] = is_device ? DEVICE_MEMORY : 0; break;
      case IS_MANAGED: *(unsigned *)values[at] = 0; break;
      case DEVICE_ORDINAL: *(int *)values[at] = device; break;
      default: fail(INVALID_VALUE, "the stand-in does not know pointer attribute ", attributes[at]);
    }
  }
})
