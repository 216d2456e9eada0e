// The scalar mathematics of the kernels, written once for every device.
//
// A back end includes this inside its own namespace, after it has defined:
//   SHERD_FORMULA  the attributes of an inlined function;
//   Real           one or more floats, with arithmetic, reciprocal, exp, log, log1p, sqrt, tanh, cos, abs,
//                  max, choose, and is_greater and is_equal, which give 1 or 0;
//   Bits           as many uint32s, with +, *, ^, >> and to_real.

SHERD_FORMULA Real sigmoid(Real x) { return reciprocal(1.0F + exp(-x)); }
SHERD_FORMULA Real sign(Real x) { return is_greater(x, 0.0F) - is_greater(0.0F, x); }

/// A function's value and its derivative. The compiler drops whichever is not used.
struct Curve {
  Real value;
  Real slope;
};

/// x * sigmoid(u), for some function u of x.
SHERD_FORMULA Curve gated(Real x, Real u, Real u_slope) {
  const Real gate = sigmoid(u);
  return {x * gate, gate + x * gate * (1.0F - gate) * u_slope};
}

SHERD_FORMULA Curve silu(Real x) { return gated(x, x, 1.0F); }

/// (1 + tanh(v)) / 2 is sigmoid(2v), which takes one exponential.
SHERD_FORMULA Curve gelu_tanh(Real x) {
  constexpr float kLinear = 1.5957691216057308F;  // 2 * sqrt(2 / pi)
  constexpr float kCubic = kLinear * 0.044715F;
  return gated(x, x * (kLinear + kCubic * x * x), kLinear + 3 * kCubic * x * x);
}

/// With the normal distribution's tail from Abramowitz and Stegun, 26.2.17, which is within 7.5e-8.
SHERD_FORMULA Curve gelu_erf(Real x) {
  const Real density = 0.3989422804014327F * exp(-0.5F * x * x);
  const Real t = reciprocal(1.0F + 0.2316419F * abs(x));
  const Real series =
      0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F)));
  const Real tail = density * t * series;
  const Real below = tail + is_greater(x, 0.0F) * (1.0F - 2.0F * tail);
  return {x * below, below + x * density};
}

template <UnaryOp Op>
SHERD_FORMULA Curve curve(Real x) {
  switch (Op) {
    case UnaryOp::abs: return {abs(x), sign(x)};
    case UnaryOp::exp: return {exp(x), exp(x)};
    case UnaryOp::gelu_erf: return gelu_erf(x);
    case UnaryOp::gelu_tanh: return gelu_tanh(x);
    case UnaryOp::log: return {log(x), 1.0F / x};
    case UnaryOp::relu: return {max(x, 0.0F), is_greater(x, 0.0F)};
    case UnaryOp::sigmoid: return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
    case UnaryOp::silu: return silu(x);
    case UnaryOp::softplus: return {max(x, 0.0F) + log1p(exp(-abs(x))), sigmoid(x)};
    case UnaryOp::sqrt: return {sqrt(x), 0.5F / sqrt(x)};
    case UnaryOp::tanh: return {tanh(x), 1.0F - tanh(x) * tanh(x)};
  }
  return {x, 1.0F};
}

template <BinaryOp Op>
SHERD_FORMULA Real combine(Real left, Real right) {
  switch (Op) {
    case BinaryOp::add: return left + right;
    case BinaryOp::subtract: return left - right;
    case BinaryOp::multiply: return left * right;
    case BinaryOp::divide: return left / right;
    case BinaryOp::maximum: return max(left, right);
    case BinaryOp::equal: return is_equal(left, right);
    case BinaryOp::greater: return is_greater(left, right);
  }
  return left;
}

/// MurmurHash3's finaliser: each bit of the input flips each bit of the output half the time.
SHERD_FORMULA Bits avalanche(Bits x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13)) * 0xC2B2AE35U;
  return x ^ (x >> 16);
}

/// Strictly between 0 and 1, from a key and the two halves of an index.
SHERD_FORMULA Real uniform(uint64_t key, Bits index_low, Bits index_high) {
  const Bits first = avalanche(index_low + static_cast<uint32_t>(key));
  const Bits second = avalanche((first ^ static_cast<uint32_t>(key >> 32)) + index_high * 0x9E3779B9U);
  return (to_real(second >> 9) + 0.5F) * 0x1p-23F;
}

/// Box and Muller's standard normal value from two uniform ones.
SHERD_FORMULA Real normal(Real first, Real second) {
  return sqrt(-2.0F * log(first)) * cos(6.283185307179586F * second);
}

SHERD_FORMULA Real dropout_factor(Real draw, float rate) { return is_greater(draw, rate) * (1 / (1 - rate)); }

struct Pair {
  Real first, second;
};

SHERD_FORMULA Pair rotate(Pair x, Real cosine, Real sine) {
  return {x.first * cosine - x.second * sine, x.second * cosine + x.first * sine};
}

/// The gradient of a norm's input. `gradient_mean` and `product_mean` are the means over the row of
/// `d_normalized` (zero for RMSNorm), and of its product with `normalized`.
SHERD_FORMULA Real differentiate_norm(Real d_normalized, Real normalized, float gradient_mean,
                                      float product_mean, float scale) {
  return (d_normalized - gradient_mean - normalized * product_mean) * scale;
}

/// A term of a p-norm. Relative to the largest, so that a high power neither overflows nor vanishes.
SHERD_FORMULA Real relative_power(Real x, float largest, float p) { return exp(p * log(abs(x) / largest)); }
