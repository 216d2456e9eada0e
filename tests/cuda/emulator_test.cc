// That the emulator notices what it is there to notice.

#include "tests/emulator/emulator.h"

#include <nccl.h>

#include "kernels/cuda/launch.cuh"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

cudaStream_t stream_of(Rank& rank, Gpu::Lane lane) {
  return cuda::Queue::of(rank.gpu()->queue(lane)).stream();
}

void run_kernel(Rank& rank, void (*kernel)(int32_t*), const Tensor& result) {
  rank.stream().enqueue(
      [&] { return Access{.writes = {result}}; },
      [&] { kernels::cuda::launch(*rank.stream().gpu_queue(), kernel, 3, 64, result.data<int32_t>()); });
  rank.synchronize();
}

TEST_CASE("a planted off-by-one and a removed barrier fail the op tests") {
  const auto run_faulty = [](const char* family) {
    // Without Bazel's variables, which name this test's own files.
    return run_process({"env", "-i", "tests/cuda/faulty_op_tests", "[ops]", "-c", family, "--abort"});
  };
  const Finished overflow = run_faulty("rope");
  CHECK(overflow.status != 0);
  check_contains(overflow.err, {"AddressSanitizer", "Rotate"});
  const Finished race = run_faulty("attention");
  CHECK(race.status != 0);
  check_contains(race.out, {"FAILED", "attention of"});
  CHECK(run_faulty("unit_length").status == 0);
}

TEST_CASE("emulated threads share memory, shuffle and add atomically, and must all reach a barrier") {
  Rank rank;
  const Tensor total = Tensor::from<int32_t>({0}, {1});
  const auto sum_mirrored = [](int32_t* sum) {
    __shared__ std::array<int32_t, 64> places;
    places[threadIdx.x] = static_cast<int32_t>(blockIdx.x * 64 + threadIdx.x);
    __syncthreads();
    atomicAdd(sum, __shfl_xor_sync(~0U, places[63 - threadIdx.x], 5));
  };
  run_kernel(rank, sum_mirrored, total);
  CHECK(total.to_vector<int32_t>()[0] == 191 * 192 / 2);
  const auto diverge = [](int32_t* /*unused*/) {
    if (threadIdx.x != 40) __syncthreads();
  };
  check_contains(error_of([&] { run_kernel(rank, diverge, total); }), {"only some lanes"});
}

TEST_CASE("emulated streams overtake each other unless one waits") {
  Rank rank;
  const Tensor source = Tensor::empty({1}, uint8), target = Tensor::empty({1}, uint8);
  cudaStream_t first = stream_of(rank, Gpu::Lane::gather), second = stream_of(rank, Gpu::Lane::reduce);
  int stale = 0;
  for (int round = 0; round < 50; ++round) {
    cudaMemsetAsync(source.data(), round, 1, first);
    cudaMemcpyAsync(target.data(), source.data(), 1, cudaMemcpyDefault, second);
    cudaStreamSynchronize(second);
    cudaStreamSynchronize(first);
    stale += std::cmp_not_equal(target.to_vector<uint8_t>()[0], round) ? 1 : 0;
  }
  CHECK(stale > 10);
}

TEST_CASE("the doubles enforce their rules") {
  Rank rank;
  const Tensor tensor = Tensor::empty({64}, fp32);
  cudaStream_t stream = stream_of(rank, Gpu::Lane::gather);
  const auto breaks = [](std::string_view rule, const std::function<void()>& action) {
    check_contains(error_of(action), {rule});
  };
  breaks("pageable", [&] {
    cudaMemcpyAsync(tensor.data(), std::string(99, 'x').data(), 4, cudaMemcpyHostToDevice, stream);
  });
  breaks("legacy stream", [&] { cudaMemsetAsync(tensor.data(), 0, 4, nullptr); });
  breaks("allocating during a capture", [&] {
    void* memory = nullptr;
    rank.gpu()->capture([&] { cudaMalloc(&memory, 4); });
  });

  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  ncclComm_t communicator = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  breaks("blocking", [&] { ncclCommInitRankConfig(&communicator, 1, id, 0, &config); });
  config.blocking = 0;
  ncclCommInitRankConfig(&communicator, 1, id, 0, &config);
  const auto gather = [&](int offset) {
    ncclAllGather(tensor.data() + offset, tensor.data(), 16, ncclUint8, communicator, stream);
  };
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 1);
  breaks("not in place", [&] { gather(4); });
  gather(0);
  breaks("in progress", [&] { gather(0); });
  breaks("before NCCL had launched",
         [&] { cuda::Queue::of(rank.gpu()->queue(Gpu::Lane::gather)).advance(); });
  ncclCommAbort(communicator);
}

}  // namespace
}  // namespace sherd::test
