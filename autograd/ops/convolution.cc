#include "autograd/ops/convolution.h"

#include "autograd/ops/arithmetic.h"
#include "autograd/ops/reductions.h"
#include "autograd/ops/views.h"
#include "autograd/record.h"
#include "kernels/matmul.h"

namespace sherd {
namespace {

using kernels::dense;

Shape after_sliding(const char* op, const Shape& image, int64_t height, int64_t width, int64_t stride,
                    int64_t padding) {
  require(stride > 0 && padding >= 0 && height > 0 && width > 0 && image.ndim() == 4 && image[1] > 0 &&
              image[2] > 0 && image[1] + 2 * padding >= height && image[2] + 2 * padding >= width,
          "{}: a window of {}x{} with stride {} and padding {} does not fit channels-last images of {}", op,
          height, width, stride, padding, image);
  return image.with(1, (image[1] + 2 * padding - height) / stride + 1)
      .with(2, (image[2] + 2 * padding - width) / stride + 1);
}

/// Runs the three passes of a convolution. One that only mixes channels is a matmul, which needs no packed
/// weights, on the pixels that its stride picks.
class Convolver {
 public:
  Convolver(const ConvolutionOptions& spec, const Shape& input, const Shape& weight)
      : spec_(spec),
        is_pointwise_(weight[2] == 1 && weight[3] == 1 && spec.padding == 0 && spec.groups == 1 &&
                      input[1] % spec.stride == 0 && input[2] % spec.stride == 0) {}

  void forward(const Tensor& input, const Tensor& weight, const Tensor& output) const {
    if (is_pointwise_) {
      kernels::enqueue(kernels::Matmul{
          dense(picked(input)).as_rows(), as_matrix(weight).transpose(), {}, {output.as_rows()}});
    } else {
      kernels::enqueue(kernels::Convolution{spec_, input, weight, output});
    }
  }

  void backward_input(const Tensor& weight, const Tensor& d_output, const Tensor& d_input) const {
    if (!is_pointwise_) {
      kernels::enqueue(kernels::ConvolutionBackwardInput{spec_, weight, d_output, d_input});
      return;
    }
    const Tensor d_picked = spec_.stride == 1 ? d_input : Tensor::empty_like(picked(d_input));
    kernels::enqueue(kernels::Matmul{d_output.as_rows(), as_matrix(weight), {}, {d_picked.as_rows()}});
    if (spec_.stride == 1) return;
    kernels::enqueue(kernels::Fill{d_input, 0});
    kernels::deposit(d_picked, {picked(d_input)});
  }

  void backward_weight(const Tensor& input, const Tensor& d_output,
                       const kernels::Destination& d_weight) const {
    if (is_pointwise_) {
      kernels::enqueue(kernels::Matmul{d_output.as_rows().transpose(),
                                       dense(picked(input)).as_rows(),
                                       {},
                                       {as_matrix(d_weight.tensor), d_weight.accumulate}});
    } else {
      kernels::enqueue(kernels::ConvolutionBackwardWeight{spec_, input, d_output, d_weight});
    }
  }

 private:
  static Tensor as_matrix(const Tensor& weight) { return weight.view({weight.size(0), weight.size(1)}); }

  /// A view of the first pixel of each square of the stride's side.
  Tensor picked(const Tensor& images) const {
    const int64_t side = spec_.stride;
    return images
        .view({images.size(0), images.size(1) / side, side, images.size(2) / side, side, images.size(3)})
        .slice(2, {0, 1})
        .slice(4, {0, 1});
  }

  ConvolutionOptions spec_;
  bool is_pointwise_;
};

Variable pool(const char* op, const Variable& x, const PoolOptions& options, bool is_max) {
  const kernels::PoolSpec spec{options.size, options.stride == 0 ? options.size : options.stride,
                               options.padding, is_max};
  require(2 * spec.padding <= spec.size, "{}: padding {} is more than half the window, {}", op, spec.padding,
          spec.size);
  const Tensor output =
      Tensor::empty(after_sliding(op, x.shape(), spec.size, spec.size, spec.stride, spec.padding), x.dtype());
  kernels::enqueue(kernels::Pool{spec, dense(x.tensor()), output});
  return record(
      op, output, {x},
      [spec, shape = x.shape(), input = is_max ? x.saved() : Value(),
       peaks = is_max ? output : Tensor()](Gradients& g) {
        const Tensor d_input = Tensor::empty(shape, g.of_output().dtype());
        kernels::enqueue(kernels::PoolBackward{spec, dense(input.tensor()), peaks, g.of_output(), d_input});
        g.add(0, d_input);
      });
}

}  // namespace

Variable convolution(const Variable& x, const Variable& weight, const ConvolutionOptions& options) {
  const Shape& filter = weight.shape();
  require(filter.ndim() == 4 && filter.numel() > 0 && x.shape().ndim() == 4 && options.groups > 0 &&
              filter[0] % options.groups == 0 && x.size(3) == filter[1] * options.groups,
          "convolution: channels-last images of {} do not fit a weight of {} in {} groups", x.shape(), filter,
          options.groups);
  const Shape shape =
      after_sliding("convolution", x.shape(), filter[2], filter[3], options.stride, options.padding);
  const Variable input = cast(x, weight.dtype());
  const Tensor output = Tensor::empty(shape.with(3, filter[0]), weight.dtype());
  const Convolver convolver(options, x.shape(), filter);
  convolver.forward(dense(input.tensor()), dense(weight.tensor()), output);

  const Value kept_input = weight.needs_gradient() ? input.saved() : Value();
  return record("convolution", output, {input, weight},
                [convolver, kept_input, kept_weight = weight.saved(), input_shape = x.shape()](Gradients& g) {
                  if (const kernels::Destination d_weight = g.fp32_destination(1)) {
                    convolver.backward_weight(dense(kept_input.tensor()), g.of_output(), d_weight);
                  }
                  if (!g.is_wanted(0)) return;
                  const Tensor d_input = Tensor::empty(input_shape, g.of_output().dtype());
                  convolver.backward_input(dense(kept_weight.tensor()), g.of_output(), d_input);
                  g.add(0, d_input);
                });
}

Variable max_pool(const Variable& x, const PoolOptions& options) {
  return pool("max_pool", x, options, true);
}
Variable average_pool(const Variable& x, const PoolOptions& options) {
  return pool("average_pool", x, options, false);
}

Variable global_average_pool(const Variable& x) {
  require(x.shape().ndim() == 4, "global_average_pool: {} is not a batch of images", x.shape());
  return mean(reshape(x, {x.size(0), x.size(1) * x.size(2), x.size(3)}), {1});
}

}  // namespace sherd
