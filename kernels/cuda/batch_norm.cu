#include "kernels/batch_norm.h"
#include "kernels/cuda/columns.cuh"

namespace sherd::kernels {
namespace cuda {
namespace {

#include "kernels/batch_norm.inc"

struct GuessMeans {
  SHERD_FORMULA void operator()(Chunk channel) const {
    store(means, channel, rough_mean(input, rows, channels, channel));
  }

  Elements input;
  float* means;
  int64_t rows, channels;
};

/// Corrects the guessed means by the deviations from them.
struct SettleMoments {
  SHERD_FORMULA void operator()(Chunk channel) const {
    const auto count = static_cast<float>(rows);
    const Real deviations = load(sums, channel), offset = deviations / count;
    store(moments, channel, count);
    store(moments, channel.shifted(channels), offset, true);
    store(moments, channel.shifted(2 * channels),
          max(load(sums, channel.shifted(channels)) - offset * deviations, 0.0F));
  }

  float *sums, *moments;
  int64_t rows, channels;
};

template <class Body>
struct EachElement {
  SHERD_FORMULA void operator()(int64_t row, Chunk channel) const {
    body(channel, channel.shifted(row * channels));
  }

  Body body;
  int64_t channels;
};

template <class Body>
void for_each_element(GpuQueue& queue, const Tensor& matrix, const Body& body) {
  for_each_row_chunk(queue, matrix.size(0), matrix.size(1), EachElement<Body>{body, matrix.size(1)});
}

}  // namespace
}  // namespace cuda

void ChannelMoments::run_on_cuda(GpuQueue& queue) const {
  const int64_t rows = input.size(0), channels = input.size(1);
  if (rows == 0) {
    Fill{moments, 0}.run_on_cuda(queue);
    return;
  }
  float* const means = moments.data<float>() + channels;
  const Tensor sums = Tensor::empty({2, channels}, fp32);
  cuda::for_each_chunk(queue, channels, cuda::GuessMeans{input, means, rows, channels});
  cuda::dispatch_path(cuda::find_specialized_dtype({input}), [&]<class E>(E) {
    cuda::reduce_columns<ReduceOp::sum, 2>(queue, {1, rows, channels}, cuda::Deviations<E>{input, means},
                                           {sums});
  });
  cuda::for_each_chunk(queue, channels,
                       cuda::SettleMoments{sums.data<float>(), moments.data<float>(), rows, channels});
}

void ChannelStatistics::run_on_cuda(GpuQueue& queue) const {
  cuda::for_each_chunk(queue, statistics.size(1), cuda::MergeMoments(*this));
}

void BatchNorm::run_on_cuda(GpuQueue& queue) const {
  cuda::dispatch_path(cuda::find_specialized_dtype({input, residual, output}),
                      [&]<class E>(E) { cuda::for_each_element(queue, input, cuda::Normalise<E>(*this)); });
}

void BatchNormBackwardSums::run_on_cuda(GpuQueue& queue) const {
  cuda::dispatch_path(cuda::find_specialized_dtype({input, output, d_output}), [&]<class E>(E) {
    cuda::reduce_columns<ReduceOp::sum, 2>(queue, {1, input.size(0), input.size(1)},
                                           cuda::GradientTerms<E>(*this), {sums});
  });
}

void BatchNormBackward::run_on_cuda(GpuQueue& queue) const {
  cuda::dispatch_path(
      cuda::find_specialized_dtype({input, output, d_output, d_input, d_residual}),
      [&]<class E>(E) { cuda::for_each_element(queue, input, cuda::InputGradient<E>(*this)); });
}

}  // namespace sherd::kernels
