// What the optimizers' kernels compute, written once for every device.
//
// A back end includes this after formulas.inc, and has defined Elements, Chunk, load, store, and Floats,
// which points to aligned fp32 elements.

/// The p-norm of the whole gradient, from those of the ranks' parts.
SHERD_FORMULA double combine_norms(const StepTotals* totals, int64_t ranks, double p) {
  double largest = 0;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    if (!std::isfinite(totals[rank].norm)) return totals[rank].norm;
    largest = std::max<double>(largest, totals[rank].norm);
  }
  if (largest == 0 || std::isinf(p)) return largest;
  double sum = 0;
  for (int64_t rank = 0; rank < ranks; ++rank) sum += std::pow(totals[rank].norm / largest, p);
  return largest * std::pow(sum, 1 / p);
}

SHERD_FORMULA StepVerdict judge_step(const StepVerdict& previous, const StepTotals* totals, int64_t ranks,
                                     double p, double clip_norm) {
  StepVerdict verdict{.follows_skipped_step = !previous.is_applied};
  for (int64_t rank = 0; rank < ranks; ++rank) {
    verdict.loss += totals[rank].loss_sum;
    verdict.weight += totals[rank].weight;
  }
  if (verdict.weight == 0) return {.follows_skipped_step = verdict.follows_skipped_step};
  verdict.loss /= verdict.weight;
  verdict.grad_norm = combine_norms(totals, ranks, p) / verdict.weight;
  verdict.is_applied = std::isfinite(verdict.loss) && std::isfinite(verdict.grad_norm);
  const double clip = clip_norm > 0 ? std::min(1.0, clip_norm / (verdict.grad_norm + 1e-6)) : 1;
  verdict.gradient_scale = static_cast<float>(clip / verdict.weight);
  return verdict;
}

/// What the update rules share. A rule is called with the `row` of a segment, and a chunk of the buffer.
struct UpdateStep {
  explicit UpdateStep(const UpdateOperands& operands)
      : weights(operands.weights),
        gradients(operands.gradient),
        weight_copies(operands.weight_copy),
        scalars(operands.scalars.data<float>()),
        verdict(operands.verdict.data<StepVerdict>()) {}

  template <class Scalars>
  SHERD_FORMULA Scalars get_scalars(int64_t row) const {
    const int64_t index = 2 * row + (verdict->follows_skipped_step ? 1 : 0);
    return *reinterpret_cast<const Scalars*>(scalars + index * UpdateOperands::kScalarCount);
  }

  SHERD_FORMULA void store_weights(Chunk chunk, Real weight) const {
    store(weights, chunk, weight);
    if (weight_copies) store(weight_copies, chunk, weight);
  }

  Floats weights, gradients;
  Elements weight_copies;
  const float* scalars;
  const StepVerdict* verdict;
};

struct AdamWStep : UpdateStep {
  explicit AdamWStep(const AdamWUpdate& kernel)
      : UpdateStep(kernel.operands), means(kernel.mean), variances(kernel.variance) {}

  SHERD_FORMULA void operator()(int64_t row, Chunk chunk) const {
    Real weight = load(weights, chunk), mean = load(means, chunk), variance = load(variances, chunk);
    const Real gradient = load(gradients, chunk) * verdict->gradient_scale;
    const auto s = get_scalars<AdamWScalars>(row);
    mean = mean + (gradient - mean) * s.mean_gain;
    variance = variance + (gradient * gradient - variance) * s.variance_gain;
    weight =
        weight * s.retention - s.step_size * mean / (sqrt(variance) * s.deviation_correction + s.epsilon);
    store_weights(chunk, weight);
    store(means, chunk, mean);
    store(variances, chunk, variance);
  }

  Floats means, variances;
};

struct SgdStep : UpdateStep {
  explicit SgdStep(const SgdUpdate& kernel) : UpdateStep(kernel.operands), velocities(kernel.velocity) {}

  SHERD_FORMULA void operator()(int64_t row, Chunk chunk) const {
    const auto s = get_scalars<SgdScalars>(row);
    const Real weight = load(weights, chunk), before = velocities ? load(velocities, chunk) : 0.0F;
    const Real velocity =
        before * s.momentum + (load(gradients, chunk) * verdict->gradient_scale + weight * s.weight_decay);
    store_weights(chunk, weight - s.lr * velocity);
    if (velocities) store(velocities, chunk, velocity);
  }

  Floats velocities;
};
