#pragma once

#include "kernels/convolution.h"
#include "kernels/cpu/gemm.h"

namespace sherd::kernels {

/// A convolution of one group as matrix products, with a row for the patch that each output pixel sees.
/// Filters are rows too, channels last.
class Patches {
 public:
  Patches(const ConvolutionSpec& spec, const Shape& input, const Shape& weight, const Shape& output)
      : spec_(spec), input_(input), weight_(weight), output_(output) {}

  void forward(Elements input, Elements filters, Elements output) const;
  void backward_input(Elements filters, Elements d_output, Elements d_input) const;
  void backward_weight(Elements input, Elements d_output, Elements d_filters) const;

 private:
  int64_t patch_size() const { return weight_.product(1, 4); }
  Matrix filters_in(Elements room) const { return {room, weight_[0], patch_size(), patch_size()}; }
  Matrix pixels_of(Elements outputs, Range images) const;

  /// Calls `visit(some images, room for their patches)` until all images have had their turn.
  template <class Visit>
  void for_each_batch(DType dtype, const Visit& visit) const;
  /// Calls `visit(place in the image's patches, place in the image, count)` for what is not padding.
  template <class Visit>
  void for_each_run(const Visit& visit) const;
  void cut(Elements input, Range images, const Matrix& patches) const;

  ConvolutionSpec spec_;
  Shape input_, weight_, output_;
};

}  // namespace sherd::kernels
