// What BatchNorm's kernels do to one chunk, written once for every device. Each takes a chunk of the
// channels, and that of one row of the matrix.
//
// A back end includes this after formulas.inc, and has defined Elements, Chunk, load and store. `Matrix` is
// the type that points to the elements of activations and their gradients.

/// The rows of a statistics tensor.
struct Statistics {
  explicit Statistics(const Tensor& all)
      : share(all.data<float>()), mean(share + all.size(1)), scale(mean + all.size(1)) {}

  SHERD_FORMULA Real normalise(Real x, Chunk channel) const {
    return (x - load(mean, channel)) * load(scale, channel);
  }

  float *share, *mean, *scale;
};

/// Sums of squares cancel unless they are taken around something near the mean, which a few rows give.
SHERD_FORMULA Real rough_mean(Elements input, int64_t rows, int64_t channels, Chunk channel) {
  const int64_t few = rows < 32 ? rows : 32, spacing = rows / few;
  Real sum = 0.0F;
  for (int64_t i = 0; i < few; ++i)
    sum += load(input, channel.shifted((i * spacing + i % spacing) * channels));
  return sum / static_cast<float>(few);
}

template <class Matrix>
struct Deviations {
  SHERD_FORMULA Pair operator()(Chunk channel, Chunk element) const {
    const Real deviation = load(input, element) - load(means, channel);
    return {deviation, deviation * deviation};
  }

  Matrix input;
  float* means;
};

struct MergeMoments {
  explicit MergeMoments(const ChannelStatistics& kernel)
      : moments(kernel.moments),
        running_mean(kernel.running_mean),
        running_variance(kernel.running_variance),
        statistics(kernel.statistics),
        channels(kernel.statistics.size(1)),
        parts(kernel.moments ? kernel.moments.size(0) : 0),
        momentum(kernel.momentum),
        epsilon(kernel.epsilon) {}

  SHERD_FORMULA void operator()(Chunk channel) const {
    Real count = 0.0F, mean = load(running_mean, channel), variance = load(running_variance, channel);
    if (parts > 0) {
      const Real old_mean = mean, old_variance = variance;
      mean = 0.0F;
      Real squares = 0.0F;
      for (int64_t part = 0; part < parts; ++part) count += moment(part, 0, channel);
      for (int64_t part = 0; part < parts; ++part)
        mean += moment(part, 1, channel) * (moment(part, 0, channel) / max(count, 1.0F));
      for (int64_t part = 0; part < parts; ++part) {
        const Real offset = moment(part, 1, channel) - mean;
        squares += moment(part, 2, channel) + moment(part, 0, channel) * offset * offset;
      }
      variance = squares / max(count, 1.0F);
      const Real counts = is_greater(count, 0.0F) * is_greater(kInfinity, squares);
      const Real unbiased = squares / max(count - 1.0F, 1.0F);
      store(running_mean, channel, choose(counts, old_mean + (mean - old_mean) * momentum, old_mean));
      store(running_variance, channel,
            choose(counts, old_variance + (unbiased - old_variance) * momentum, old_variance));
    }
    store(statistics.share, channel, is_greater(count, 0.0F) / max(count, 1.0F));
    store(statistics.mean, channel, mean);
    store(statistics.scale, channel, 1.0F / sqrt(variance + epsilon));
  }

  SHERD_FORMULA Real moment(int64_t part, int64_t which, Chunk channel) const {
    return load(moments, channel.shifted((3 * part + which) * channels));
  }

  Elements moments, running_mean, running_variance;
  Statistics statistics;
  int64_t channels, parts;
  float momentum, epsilon;
};

template <class Matrix>
struct Normalise {
  explicit Normalise(const BatchNorm& kernel)
      : input(kernel.input),
        weight(kernel.weight),
        bias(kernel.bias),
        residual(kernel.residual),
        output(kernel.output),
        statistics(kernel.statistics),
        relu(kernel.relu) {}

  SHERD_FORMULA void operator()(Chunk channel, Chunk element) const {
    Real y =
        statistics.normalise(load(input, element), channel) * load(weight, channel) + load(bias, channel);
    if (residual) y += load(residual, element);
    store(output, element, relu ? curve<UnaryOp::relu>(y).value : y);
  }

  Matrix input;
  Elements weight, bias;
  Matrix residual, output;
  Statistics statistics;
  bool relu;
};

/// The terms of the bias's gradient and of the weight's.
template <class Matrix>
struct GradientTerms {
  template <class Kernel>
  explicit GradientTerms(const Kernel& kernel)
      : input(kernel.input),
        output(kernel.output),
        d_output(kernel.d_output),
        statistics(kernel.statistics) {}

  SHERD_FORMULA Pair operator()(Chunk channel, Chunk element) const {
    const Real gradient = gated(element);
    return {gradient, gradient * normalised(channel, element)};
  }

  /// The gradient from before ReLU, if `output` says that there was one.
  SHERD_FORMULA Real gated(Chunk element) const {
    return output ? load(d_output, element) * is_greater(load(output, element), 0.0F)
                  : load(d_output, element);
  }
  SHERD_FORMULA Real normalised(Chunk channel, Chunk element) const {
    return statistics.normalise(load(input, element), channel);
  }

  Matrix input, output, d_output;
  Statistics statistics;
};

template <class Matrix>
struct InputGradient {
  explicit InputGradient(const BatchNormBackward& kernel)
      : terms(kernel),
        weight(kernel.weight),
        d_input(kernel.d_input),
        d_residual(kernel.d_residual),
        plain(kernel.sums.data<float>()),
        aligned(plain + kernel.input.size(1)) {}

  SHERD_FORMULA void operator()(Chunk channel, Chunk element) const {
    const Real gradient = terms.gated(element);
    if (d_residual) store(d_residual, element, gradient);
    if (!d_input) return;
    const Real through_statistics =
        load(plain, channel) + terms.normalised(channel, element) * load(aligned, channel);
    store(d_input, element,
          (gradient - through_statistics * load(terms.statistics.share, channel)) * load(weight, channel) *
              load(terms.statistics.scale, channel));
  }

  GradientTerms<Matrix> terms;
  Elements weight;
  Matrix d_input, d_residual;
  float *plain, *aligned;
};
