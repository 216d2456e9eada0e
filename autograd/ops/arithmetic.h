#pragma once

#include "autograd/variable.h"

// Operands broadcast by NumPy's rules. Two different dtypes give fp32, but a scalar adopts the other's dtype.
namespace sherd {

Variable operator+(const Variable& a, const Variable& b);
Variable operator-(const Variable& a, const Variable& b);
Variable operator*(const Variable& a, const Variable& b);
Variable operator/(const Variable& a, const Variable& b);
/// Where the two are equal, `a` gets the gradient.
Variable maximum(const Variable& a, const Variable& b);
/// 1 where a > b and 0 elsewhere, as a constant: a mask to multiply by.
Variable greater(const Variable& a, const Variable& b);

/// An fp32 constant with no dimensions.
Variable scalar(double value);

inline Variable operator+(const Variable& a, double b) { return a + scalar(b); }
inline Variable operator-(const Variable& a, double b) { return a - scalar(b); }
inline Variable operator*(const Variable& a, double b) { return a * scalar(b); }
inline Variable operator/(const Variable& a, double b) { return a / scalar(b); }
inline Variable operator+(double a, const Variable& b) { return scalar(a) + b; }
inline Variable operator-(double a, const Variable& b) { return scalar(a) - b; }
inline Variable operator*(double a, const Variable& b) { return scalar(a) * b; }
inline Variable operator/(double a, const Variable& b) { return scalar(a) / b; }
inline Variable operator-(const Variable& x) { return x * -1.0; }
inline Variable minimum(const Variable& a, const Variable& b) { return -maximum(-a, -b); }
inline Variable square(const Variable& x) { return x * x; }

Variable cast(const Variable& x, DType dtype);

}  // namespace sherd
