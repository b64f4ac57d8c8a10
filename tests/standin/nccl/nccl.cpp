// A stand-in for libnccl.so.2, between processes that each have the stand-in driver.
//
// A collective reads its buffer through the driver, swaps it for the others' by way of files, and
// leaves the copy of the result on the stream. So the driver finds a gradient that is not whole
// yet, and an update that does not wait. Each call is a line in the rank's log.
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>
#include <string>
#include <thread>
#include <vector>

extern "C" {
int cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, void *stream);
int cuStreamSynchronize(void *stream);
int standin_calls(const char *name);
}

struct UniqueId {
  char folder[128];
};

namespace {

enum { SUCCESS = 0, CUDA_ERROR = 1, INVALID_ARGUMENT = 4 };
enum { UINT8 = 1, FLOAT32 = 7, AVERAGE = 4 };

using Bytes = std::vector<char>;

struct Communicator {
  std::string folder;
  int ranks, rank, turn = 0;
  std::list<Bytes> results;  // which pending copies read

  std::string file(int of) const {
    return folder + "/" + std::to_string(turn) + "." + std::to_string(of);
  }

  // Every rank's bytes, or nothing if the driver objects or the ranks differ in their size.
  std::vector<Bytes> gathered(const char *what, const void *buffer, size_t size, void *stream) {
    std::ofstream(folder + "/log" + std::to_string(rank), std::ios::app)
        << what << " " << size << " " << standin_calls("cuGraphLaunch") << "\n";
    std::vector<Bytes> all(ranks, Bytes(size));
    if (cuMemcpyAsync(uint64_t(all[rank].data()), uint64_t(buffer), size, stream)) return {};
    if (cuStreamSynchronize(stream)) return {};
    turn++;
    std::ofstream(file(rank) + ".new", std::ios::binary).write(all[rank].data(), size);
    std::filesystem::rename(file(rank) + ".new", file(rank));
    for (int other = 0; other < ranks; other++) {
      while (!std::filesystem::exists(file(other)))
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (std::filesystem::file_size(file(other)) != size) return {};
      std::ifstream(file(other), std::ios::binary).read(all[other].data(), size);
    }
    return all;
  }

  int give(Bytes result, void *buffer, void *stream) {
    const Bytes &kept = results.emplace_back(std::move(result));
    return cuMemcpyAsync(uint64_t(buffer), uint64_t(kept.data()), kept.size(), stream) ? CUDA_ERROR
                                                                                       : SUCCESS;
  }
};

}  // namespace

extern "C" {

int ncclGetVersion(int *version) { return *version = 22000, SUCCESS; }
const char *ncclGetErrorString(int) { return "the stand-in objects"; }
int ncclGroupStart() { return SUCCESS; }
int ncclGroupEnd() { return SUCCESS; }
int ncclCommAbort(void *) { return SUCCESS; }

int ncclGetUniqueId(void *id) {
  std::strncpy(static_cast<char *>(id), std::getenv("STANDIN_NCCL_FOLDER"), sizeof(UniqueId) - 1);
  return SUCCESS;
}

int ncclCommInitRank(void **comm, int ranks, UniqueId id, int rank) {
  *comm = new Communicator{id.folder, ranks, rank};
  return SUCCESS;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, void *comm,
                  void *stream) {
  Communicator &own = *static_cast<Communicator *>(comm);
  if (type != FLOAT32 || op != AVERAGE) return INVALID_ARGUMENT;
  std::vector<Bytes> all = own.gathered("allreduce", from, 4 * count, stream);
  if (all.empty()) return CUDA_ERROR;
  Bytes mean(4 * count);
  for (const Bytes &part : all)
    for (size_t at = 0; at < count; at++)
      reinterpret_cast<float *>(mean.data())[at] +=
          reinterpret_cast<const float *>(part.data())[at] / own.ranks;
  return own.give(mean, to, stream);
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, void *comm,
                  void *stream) {
  Communicator &own = *static_cast<Communicator *>(comm);
  if (type != UINT8) return INVALID_ARGUMENT;
  std::vector<Bytes> all = own.gathered("broadcast", from, count, stream);
  return all.empty() ? CUDA_ERROR : own.give(all[root], to, stream);
}
}
