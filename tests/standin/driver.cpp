// The exported functions of libcuda.so.1, and the few that tests steer it with.
#include "fatbin.h"
#include "state.h"

thread_local std::vector<Context *> State::current;

namespace {

State &state = *new State;  // never destroyed: libraries may still call as the process ends

template <class Body>
int guarded(const char *name, Body body) {
  std::lock_guard guard(state.lock);
  state.calls[name]++;
  try {
    body();
    return SUCCESS;
  } catch (const Error &error) {
    state.errors += std::string(name) + ": " + error.what() + "\n";
    return error.result;
  }
}

// Tests make each call fail in turn, but for those that only give something back.
void may_fail() {
  if (!state.is_initialised) fail(NOT_INITIALIZED, "cuInit has not succeeded");
  if (state.settings.failing_call && --state.settings.failing_call == 0) fail(UNKNOWN, "as asked");
}

Context &primary(int device) {
  if (device < 0 || device >= state.settings.devices) fail(INVALID_DEVICE, "no device ", device);
  state.contexts[device].device = device;
  return state.contexts[device];
}

unsigned shared_limit() {
  int capability = state.settings.capability;
  return (capability == 80 ? 163 : capability == 90 ? 227 : 99) << 10;
}

void copy(uint64_t to, uint64_t from, size_t size) {
  const uint8_t *source = (const uint8_t *)from;
  if (from >= Memory::FIRST) {
    Allocation &block = state.memory.find(from, size);
    if (memchr(&block.written[from - block.start], 0, size))
      fail(LAUNCH_FAILED, "a copy reads uninitialised device memory");
    source = &block.bytes[from - block.start];
  }
  if (to < Memory::FIRST) return (void)memcpy((void *)to, source, size);
  Allocation &block = state.memory.find(to, size);
  memcpy(&block.bytes[to - block.start], source, size);
  memset(&block.written[to - block.start], 1, size);
}

void run_counted(const Launch &launch) {
  Counters counters;
  launch.run(state.memory, state.settings.counts ? &counters : nullptr);
  std::ostringstream line;
  line << launch.kernel->name << ' ' << launch.device << ' ' << counters.global_bytes << ' '
       << counters.sector_bytes << ' ' << counters.ideal_shared_passes << ' '
       << counters.shared_passes << '\n';
  if (state.settings.counts) state.launches += line.str();
}

const char *taken(std::string &lines) {
  static std::string last;
  std::lock_guard guard(state.lock);
  return (last = std::exchange(lines, "")).c_str();
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))
#define RELEASE(name, parameters, ...) \
  EXPORT int name parameters { return guarded(#name, [&] __VA_ARGS__); }
#define CALL(name, parameters, ...) RELEASE(name, parameters, { may_fail(); __VA_ARGS__ })

using Handle = void *;

EXPORT Settings *standin_settings() { return &state.settings; }
EXPORT const char *standin_take_errors() { return taken(state.errors); }
EXPORT const char *standin_take_launches() { return taken(state.launches); }
EXPORT int standin_calls(const char *name) {
  std::lock_guard guard(state.lock);
  return state.calls[name];
}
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
CALL(cuDeviceGetCount, (int *count), { *count = state.settings.devices; })
CALL(cuDeviceGet, (int *device, int ordinal), { *device = primary(ordinal).device; })

CALL(cuDeviceGetAttribute, (int *value, int attribute, int device), {
  constexpr int MAJOR = 75, MINOR = 76;
  primary(device);
  if (attribute != MAJOR && attribute != MINOR) fail(INVALID_VALUE, "unknown attribute");
  *value = attribute == MAJOR ? state.settings.capability / 10 : state.settings.capability % 10;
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

// Host memory counts as pinned, so even a copy from or to it waits for its turn.
CALL(cuMemcpyAsync, (uint64_t to, uint64_t from, size_t size, Handle stream), {
  for (uint64_t address : {to, from})
    if (address >= Memory::FIRST) state.memory.find(address, size);
  state.submit(stream, [=] { copy(to, from, size); });
})

CALL(cuMemsetD32Async, (uint64_t to, unsigned value, size_t count, Handle stream), {
  state.submit(stream, [=] { copy(to, uint64_t(std::vector(count, value).data()), 4 * count); });
})

CALL(cuStreamCreate, (Handle *stream, unsigned), { state.create<Stream>(stream); })
RELEASE(cuStreamDestroy_v2, (Handle stream), {
  auto queue = state.find<Stream>(stream).queue;
  state.destroy<Stream>(stream);
  queue->finish();
})
CALL(cuStreamSynchronize, (Handle stream), { state.idle_queue(stream).finish(); })

CALL(cuStreamWaitEvent, (Handle stream, Handle event, unsigned), {
  state.idle_queue(stream).push([mark = state.find<Event>(event).mark] { mark.reach(); });
})

CALL(cuStreamBeginCapture_v2, (Handle stream, int), {
  if (uintptr_t(stream) <= 1) fail(CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  state.idle_queue(stream);
  state.stream(stream).capture.emplace();
})

RELEASE(cuStreamEndCapture, (Handle stream, Handle *graph), {
  auto capture = std::exchange(state.stream(stream).capture, std::nullopt);
  if (!capture) fail(ILLEGAL_STATE, "the stream is not being captured");
  may_fail();
  state.create<Graph>(graph).work = *capture;
})

CALL(cuEventCreate, (Handle *event, unsigned), { state.create<Event>(event); })
RELEASE(cuEventDestroy_v2, (Handle event), { state.destroy<Event>(event); })
RELEASE(cuEventSynchronize, (Handle event), { state.find<Event>(event).mark.reach(); })

RELEASE(cuEventRecord, (Handle event, Handle stream), {
  state.find<Event>(event).mark = {state.stream(stream).queue, state.idle_queue(stream).pushed()};
})

CALL(cuGraphInstantiateWithFlags, (Handle *executable, Handle graph, uint64_t), {
  const std::vector<Work> &work = state.find<Graph>(graph).work;
  if (state.memory.used(state.context().device) >= state.settings.memory)
    fail(OUT_OF_MEMORY, "there is no room for a graph");
  state.create<GraphExec>(executable).work = work;
})

CALL(cuGraphLaunch, (Handle graph, Handle stream), {
  state.idle_queue(stream).push([all = state.find<GraphExec>(graph).work] {
    for (const Work &work : all) work();
  });
})

RELEASE(cuGraphDestroy, (Handle graph), { state.destroy<Graph>(graph); })
RELEASE(cuGraphExecDestroy, (Handle graph), { state.destroy<GraphExec>(graph); })

CALL(cuLaunchKernel, (Function *function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                      unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Handle stream, uint64_t **arguments, void **), {
  const Kernel &kernel = *function->kernel;
  if (function->device != state.context().device) fail(INVALID_HANDLE, "it is of another context");
  if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1)
    fail(INVALID_VALUE, "the stand-in knows only one dimension");
  if (blocks < 1 || blocks >= 1u << 31 || threads < 1 || int(threads) > kernel.max_threads)
    fail(INVALID_VALUE, kernel.name, " cannot have ", blocks, " blocks of ", threads, " threads");
  if (shared_bytes > function->max_shared_bytes)
    fail(INVALID_VALUE, kernel.name, " was not granted ", shared_bytes, " bytes of shared memory");
  Launch launch{function->kernel, function->device, blocks, threads, shared_bytes, {}};
  for (int at = 0; at < kernel.parameters; at++) launch.arguments.push_back(*arguments[at]);
  state.submit(stream, [launch] { run_counted(launch); });
})
