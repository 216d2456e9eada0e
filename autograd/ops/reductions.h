#pragma once

#include "autograd/variable.h"

// Results are fp32, whatever the input's dtype.
namespace sherd {

/// Over all elements.
Variable sum(const Variable& x);
Variable mean(const Variable& x);

struct Along {
  int dim;
  /// Keep the dimension with size 1, so that the result broadcasts against the input.
  bool keep = false;
};

Variable sum(const Variable& x, Along along);
Variable mean(const Variable& x, Along along);
/// Equal maxima share the gradient.
Variable max(const Variable& x, Along along);

}  // namespace sherd
