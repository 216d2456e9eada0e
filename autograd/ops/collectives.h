#pragma once

#include "autograd/variable.h"

// All ranks must run these in the same order, and their losses must reach the same ones.
namespace sherd {

struct Gathered {
  /// All ranks' rows, in rank order.
  Variable rows;
  /// Where this rank's own are.
  Range mine;
};

/// Joins the ranks' tensors along the first dimension, in which they may differ. Each rank gets back the sum
/// of all ranks' gradients for its rows.
Gathered all_gather(const Variable& x);

}  // namespace sherd
