#include <cub/device/device_radix_sort.cuh>
#include <numeric>

#include "tests/emulator/machine.h"

cudaError_t cub::DeviceRadixSort::SortPairs(void* workspace, size_t& workspace_bytes, const uint32_t* keys,
                                            uint32_t* sorted_keys, const int32_t* values,
                                            int32_t* sorted_values, int count, int begin_bit, int end_bit,
                                            cudaStream_t stream) {
  if (workspace == nullptr) {
    workspace_bytes = count * sizeof(int32_t);
    return cudaSuccess;
  }
  const emulator::Lock held = emulator::lock();
  emulator::require_on_device(workspace, count * sizeof(int32_t), "the sort's workspace");
  emulator::submit(stream, {[=] {
                     auto* const order = static_cast<int32_t*>(workspace);
                     std::iota(order, order + count, 0);
                     std::ranges::stable_sort(order, order + count, {}, [&](int32_t index) {
                       return keys[index] % (uint64_t{1} << end_bit) >> begin_bit;
                     });
                     for (int i = 0; i < count; ++i) {
                       sorted_keys[i] = keys[order[i]];
                       sorted_values[i] = values[order[i]];
                     }
                   }});
  return cudaSuccess;
}
