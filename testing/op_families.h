#pragma once

#include <string>

#include "testing/op_check.h"

// Every built-in op, with its reference and the shapes worth trying. The tests and `sherd check` both run
// them.
namespace sherd::test {

using CheckOp = std::function<void(const std::string& name, const std::vector<Shape>& inputs, const Op&,
                                   const Reference&)>;

struct OpFamily {
  std::string name;
  /// Calls its argument on each case.
  void (*check)(const CheckOp&);
};

std::vector<OpFamily> general_ops();
std::vector<OpFamily> fused_ops();
std::vector<OpFamily> attention_ops();
std::vector<OpFamily> vision_ops();

inline std::vector<OpFamily> all_ops() {
  std::vector<OpFamily> all;
  for (const auto& some : {general_ops(), fused_ops(), attention_ops(), vision_ops()})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

struct AttentionShape {
  int64_t batch, length, heads;
};

/// For dropout whose masks are not known, as cuDNN's are not: reads them off a forward in fp16, and returns
/// the error of the backward's gradient of the values. Infinite if the masks are not random, or do not
/// have `rate`.
double attention_dropout_error(const AttentionShape& shape, double rate = 0.25);

/// The error of attention and its gradient where all scores are near -128, so that the exponential of a key
/// past the end would overflow. It covers a length of 64 modulo 128, with and without a causal mask.
double measure_low_score_attention_error();

}  // namespace sherd::test
