#pragma once

#include <string>
#include <vector>

#include "autograd/module.h"
#include "autograd/ops.h"

namespace sherd {

struct LinearOptions {
  bool bias = true;
  /// Uniform within 1 / sqrt(inputs), if not given. The bias starts at zero.
  Initializer initializer;
  WeightLayout layout = WeightLayout::output_major;
};

class Linear : public ModuleOf<Linear> {
 public:
  Linear(int64_t inputs, int64_t outputs, const LinearOptions& options = {});
  Variable forward(const Variable& x) const { return linear(x, weight, bias, layout_); }
  /// The same plus `residual`, in one op.
  Variable with_residual(const Variable& x, const Variable& residual) {
    return call(&Linear::map_and_add, x, residual);
  }
  /// `gelu_tanh` of `forward`, in one op.
  Variable with_gelu_tanh(const Variable& x) { return call(&Linear::map_and_activate, x); }

  Parameter weight, bias;

 private:
  Variable map_and_activate(const Variable& x) const { return linear_gelu_tanh(x, weight, bias, layout_); }
  Variable map_and_add(const Variable& x, const Variable& residual) const {
    return linear(x, weight, bias, layout_, residual);
  }

  WeightLayout layout_;
};

/// Several linear layers on one input, as one matmul. Model files store them apart, under the parts' names.
class FusedLinear : public Linear {
 public:
  struct Part {
    std::string name;
    int64_t outputs;
  };

  FusedLinear(int64_t inputs, std::vector<Part> layers, bool has_bias, const Initializer& initializer);

  const std::vector<Part> parts;
};

class Embedding : public ModuleOf<Embedding> {
 public:
  /// The entry `padding_id` starts at zero, and gets no gradient from lookups.
  Embedding(int64_t entries, int64_t width, const Initializer& initializer = init::normal(1),
            int32_t padding_id = -1);
  Variable forward(const Tensor& ids) const { return embedding(weight, ids, padding_id_); }

  Parameter weight;

 private:
  int32_t padding_id_;
};

/// LayerNorm with a bias, or RMSNorm without.
class Norm : public ModuleOf<Norm> {
 public:
  explicit Norm(int64_t width, NormOptions options = {});
  Variable forward(const Variable& x) const { return norm(x, weight, bias, options_); }
  /// The norm of x + residual, and that sum.
  std::pair<Variable, Variable> with_residual(const Variable& x, const Variable& residual) {
    return call(&Norm::add_and_normalise, x, residual);
  }

  Parameter weight, bias;

 private:
  std::pair<Variable, Variable> add_and_normalise(const Variable& x, const Variable& residual) const {
    return add_and_norm(x, residual, weight, bias, options_);
  }

  NormOptions options_;
};

/// From hidden states to the vocabulary: as logits, or straight to a loss.
class OutputHead : public ModuleOf<OutputHead> {
 public:
  /// Shares the embedding's weight, or has one of its shape.
  OutputHead(const Embedding& embedding, bool is_tied, const Initializer& initializer);
  Variable forward(const Variable& hidden) const { return linear(hidden, weight); }
  Loss loss(const Variable& hidden, const Tensor& targets) {
    return call(&OutputHead::fused_loss, hidden, targets);
  }

  Parameter weight;

 private:
  Loss fused_loss(const Variable& hidden, const Tensor& targets) const {
    return linear_cross_entropy(hidden, weight, targets);
  }
};

}  // namespace sherd
