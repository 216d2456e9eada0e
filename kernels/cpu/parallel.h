#pragma once

#include <array>
#include <functional>
#include <initializer_list>

#include "kernels/cpu/elements.h"
#include "kernels/loops.h"

namespace sherd::kernels {

int thread_count();

/// How many threads it pays to wake for `count` items of about `cost` elements each.
int64_t useful_threads(int64_t count, int64_t cost);

/// Divides `count` items evenly among the useful threads, and calls `body` once on each with its items.
/// If there are several, kernels and oneDNN inside `body` use just that thread.
void parallel_for(int64_t count, int64_t cost, const std::function<void(Range)>& body);

/// The same `count` consecutive elements of each operand.
struct Run {
  std::array<Elements, kMaxOperands> operands;
  int64_t count;
};

/// Covers tensors of one shape and any strides with runs, in parallel. A run lists the inputs, then the
/// outputs.
void for_each_run(std::initializer_list<Tensor> inputs, std::initializer_list<Tensor> outputs,
                  const std::function<void(Run)>& body);

}  // namespace sherd::kernels
