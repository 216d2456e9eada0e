#include "runtime/cuda/choice.h"

#include <glob.h>

#include <cstdlib>

#include "runtime/cuda/api.h"

namespace sherd::cuda {
namespace {

/// Why this process seems meant to have a GPU. Empty if it does not.
std::string sign_of_gpu() {
  if (const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    const std::string_view list = visible;
    const bool hides_all =
        list.empty() || list.starts_with('-') || list == "NoDevFiles";  // the last is Slurm's
    return hides_all ? "" : "CUDA_VISIBLE_DEVICES names a GPU";
  }
  for (const char* const allotted : {"SLURM_JOB_GPUS", "SLURM_STEP_GPUS"}) {
    if (std::getenv(allotted) != nullptr) return fmt::format("{} allots a GPU", allotted);
  }
  glob_t found{};
  std::string sign;
  if (glob("/dev/nvidia[0-9]*", 0, nullptr, &found) == 0) sign = fmt::format("{} exists", found.gl_pathv[0]);
  globfree(&found);
  return sign;
}

std::string explain(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  if (status != cudaErrorInsufficientDriver) return cudaGetErrorString(status);
  return fmt::format("the driver is for CUDA {}.{}, and this build needs {}", driver / 1000,
                     driver % 1000 / 10, CUDART_VERSION / 1000);
}

}  // namespace

std::optional<Choice> choose_gpu(const GpuRequest& request) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    require<InputError>(!request.is_required, "--device cuda: there is no GPU to use: {}", explain(status));
    const std::string sign = sign_of_gpu();
    require<InputError>(sign.empty(), "{}, but it cannot be used: {}. For the CPU, say --device cpu", sign,
                        explain(status));
    return std::nullopt;
  }
  if (request.ranks_are_threads && request.ranks_on_host == 1) {  // it may be inside another rank
    int current = 0;
    check(cudaGetDevice(&current));
    return Choice{current, false};
  }
  // A launcher that shows each process just one GPU has made the choice.
  require<InputError>(request.ranks_are_threads || count == 1 || request.ranks_on_host <= count,
                      "this host has {} ranks but {} GPUs: start one rank for each GPU",
                      request.ranks_on_host, count);
  return Choice{request.rank_on_host % count, request.ranks_are_threads && request.ranks_on_host > count};
}

}  // namespace sherd::cuda
