#pragma once

#include <unordered_map>
#include <vector>

#include "autograd/tape.h"

namespace sherd {

/// What an op's backward function works with: the gradients of its outputs, and places for those of its
/// inputs. Inputs are numbered as they were given to `record`.
class Gradients {
 public:
  struct Gradient {
    Tensor tensor;
    /// The fp32 sum of its rows, if the kernel that made it gave that too.
    Tensor row_sum;
  };
  struct Contribution {
    const Edge* edge;
    Gradient gradient;
  };
  /// For each node, the sums so far of the gradients of its outputs.
  using Accumulated = std::unordered_map<const Node*, std::vector<Gradient>>;

  Gradients(const Node& node, std::vector<Gradient> of_outputs, Accumulated& accumulated)
      : node_(node), of_outputs_(std::move(of_outputs)), accumulated_(accumulated) {}

  /// Contiguous, in the output's dtype, and read-only unless `can_overwrite()`. Absent if the loss used only
  /// the op's other outputs.
  const Tensor& of_output(int output = 0) const { return of_outputs_.at(output).tensor; }
  /// The sum of the rows of `of_output()`, which is the gradient of a bias. Undefined unless the node has
  /// `uses_row_sum`, and one kernel made both.
  const Tensor& get_row_sum() const { return of_outputs_.front().row_sum; }

  bool is_wanted(int input) const;
  /// Gives an input a gradient of its shape, in any dtype and layout. Does nothing if it is not wanted.
  void add(int input, const Tensor& gradient, const Tensor& row_sum = {});
  /// An fp32 tensor for the `row_sum` of an input's gradient, or an undefined one if nothing would use it.
  Tensor allocate_row_sum(int input) const;
  /// A contiguous place for a kernel to write an input's whole gradient, or an absent one if it is not
  /// wanted. For a parameter this is its unit's fp32 buffer, so nothing is copied.
  kernels::Destination destination(int input) { return destination(input, node_.inputs.at(input).dtype); }
  /// The same, but always fp32, for a gradient that is summed in several parts.
  kernels::Destination fp32_destination(int input) { return destination(input, fp32); }

  /// Removes and returns the gradient that an input has got from its other uses so far, such as a residual
  /// connection. The op must include it in its own, which saves a separate addition. It is contiguous, in the
  /// input's dtype and read-only, or undefined if there is none.
  Tensor take_accumulated(int input);

  /// What the function gave to other nodes.
  std::vector<Contribution> take_contributions() { return std::move(contributions_); }

 private:
  kernels::Destination destination(int input, DType dtype);

  const Node& node_;
  std::vector<Gradient> of_outputs_;
  Accumulated& accumulated_;
  std::vector<Contribution> contributions_;
};

}  // namespace sherd
