#pragma once

#include "autograd/variable.h"

// Indices are tensors of any integer dtype. One that is out of range is an error.
namespace sherd {

/// The rows of `table` that `ids` name, in the shape of `ids` plus the width. The entry `padding_id` gets no
/// gradient.
Variable embedding(const Variable& table, const Tensor& ids, int32_t padding_id = -1);

/// The given indices, a vector, of one dimension.
Variable index_select(const Variable& x, int dim, const Tensor& indices);

/// Flat int32 indices, as kernels take them.
Tensor as_indices(const char* op, const Tensor& indices);

}  // namespace sherd
