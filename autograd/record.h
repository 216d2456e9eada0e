#pragma once

#include <vector>

#include "autograd/gradients.h"
#include "autograd/tape.h"
#include "kernels/algebra.h"

// All that is needed to write an op: compute the result with kernels, then `record` it with its backward.
namespace sherd {

/// Whether an op on these inputs would be recorded.
bool will_record(const std::vector<Variable>& inputs);

/// Makes `outputs` the results of `op` on `inputs`, of which some may be absent. `backward` is kept only if
/// it will be needed. It should capture `saved()` values rather than variables or leased weights.
std::vector<Variable> record_many(const char* op, const std::vector<Tensor>& outputs,
                                  const std::vector<Variable>& inputs, BackwardFunction backward);

inline Variable record(const char* op, const Tensor& output, const std::vector<Variable>& inputs,
                       BackwardFunction backward) {
  return record_many(op, {output}, inputs, std::move(backward)).front();
}

/// Makes the rest of a block an op that communicates, so that its backward takes the same place on every
/// rank.
class Collective {
 public:
  Collective();

  /// `backward` runs on all ranks or on none. On a rank that has no gradient for the output, it gets zeros.
  Variable record(const char* op, const Tensor& output, const std::vector<Variable>& inputs,
                  std::function<void(Gradients&, const Tensor& d_output)> backward) const;

 private:
  Override<std::shared_ptr<Scope>> scope_;
};

}  // namespace sherd
