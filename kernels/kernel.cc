#include "kernels/kernel.h"

#include <cxxabi.h>

namespace sherd::kernels {
namespace {

/// A broadcast element counts once.
int64_t count_distinct_bytes(const Tensor& tensor) {
  int64_t bytes = tensor.bytes();
  for (int dim = 0; dim < tensor.ndim() && bytes > 0; ++dim) {
    if (tensor.strides()[dim] == 0) bytes /= tensor.size(dim);
  }
  return bytes;
}

}  // namespace

Trace::Description describe_kernel(const std::type_info& type, const Access& access) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  const std::string_view name = demangled.get();
  Trace::Description description{std::string(name.substr(name.rfind(':') + 1))};
  const auto add_tensors = [&](const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      if (!tensor) continue;
      description.detail += fmt::format("{}{} ", tensor.dtype(), tensor.shape());
      description.bytes += count_distinct_bytes(tensor);
    }
  };
  add_tensors(access.reads);
  description.detail += "-> ";
  add_tensors(access.writes);
  return description;
}

}  // namespace sherd::kernels
