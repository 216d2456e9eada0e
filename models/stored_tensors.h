#pragma once

#include <string>
#include <vector>

#include "autograd/module.h"

namespace sherd {

/// A tensor of a Hugging Face model file, and the elements of a parameter that it holds.
struct StoredTensor {
  /// A tied weight has several. It is written under the first, and read under any.
  std::vector<std::string> names;
  Shape shape;
  Parameter parameter;
  Range elements;

  /// PyTorch stores these as int64.
  bool is_count() const { return names.front().ends_with("num_batches_tracked"); }
};

/// Names are the paths of parameters and buffers, but a `FusedLinear` is stored as its parts.
std::vector<StoredTensor> stored_tensors(Module& model);

}  // namespace sherd
