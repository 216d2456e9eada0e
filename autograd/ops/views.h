#pragma once

#include <vector>

#include "autograd/variable.h"

// These share their input's memory where they can. Of a parameter they take a copy, which lets its unit go.
namespace sherd {

/// One size may be -1.
Variable reshape(const Variable& x, const Shape& shape);
Variable transpose(const Variable& x, int a = -2, int b = -1);
/// Repeats dimensions of size 1, and adds leading ones.
Variable expand(const Variable& x, const Shape& shape);
Variable slice(const Variable& x, int dim, Range range);
/// One index of a dimension, which the result lacks.
Variable select(const Variable& x, int dim, int64_t index);
/// Consecutive slices of the given sizes, which must cover the dimension.
std::vector<Variable> split(const Variable& x, int dim, const std::vector<int64_t>& sizes);
/// Parts of different dtypes give fp32.
Variable concatenate(const std::vector<Variable>& parts, int dim);

/// The same value, as a constant.
Variable detach(const Variable& x);

}  // namespace sherd
