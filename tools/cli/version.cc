#include "tools/cli/version.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <hwy/base.h>
#include <mpi.h>
#include <oneapi/dnnl/dnnl.h>

#include <array>

#include "runtime/gpu.h"

namespace sherd {

const char* sherd_version();  // from tools/version.txt

namespace {

/// NVIDIA's libraries are asked by name, so that this file is the same in every build. Zero if one is absent.
int asked(const char* name) {
  int version = 0;
  if (void* const function = dlsym(RTLD_DEFAULT, name)) reinterpret_cast<int (*)(int*)>(function)(&version);
  return version;
}

size_t returned(const char* name) {
  void* const function = dlsym(RTLD_DEFAULT, name);
  return function != nullptr ? reinterpret_cast<size_t (*)()>(function)() : 0;
}

std::string dotted(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string describe_cuda() {
  if (open_cuda_gpu == nullptr) return "not in this build";
  const int runtime = asked("cudaRuntimeGetVersion");
  return fmt::format("CUDA {}.{}, cuBLASLt {}, cuDNN {}, NCCL {}", runtime / 1000, runtime % 1000 / 10,
                     dotted(returned("cublasLtGetVersion")), dotted(returned("cudnnGetVersion")),
                     dotted(asked("ncclGetVersion")));
}

}  // namespace

std::string describe_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view mpi(text.data());
  const dnnl_version_t& onednn = *dnnl_version();
  return fmt::format("sherd {}\ncpu   oneDNN {}.{}.{}, Highway {}.{}.{}\ncuda  {}\nranks {}", sherd_version(),
                     onednn.major, onednn.minor, onednn.patch, HWY_MAJOR, HWY_MINOR, HWY_PATCH,
                     describe_cuda(), mpi.substr(0, mpi.find_first_of(",\n")));
}

}  // namespace sherd
