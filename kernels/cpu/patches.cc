#include "kernels/cpu/patches.h"

#include <algorithm>

#include "kernels/cpu/parallel.h"

namespace sherd::kernels {

Matrix Patches::pixels_of(Elements outputs, Range images) const {
  return {outputs + images.begin * output_.product(1, 4), images.size() * output_.product(1, 3), output_[3],
          output_[3]};
}

template <class Visit>
void Patches::for_each_batch(DType dtype, const Visit& visit) const {
  constexpr int64_t kRows = 1024;  // enough to multiply fast
  const int64_t pixels = output_.product(1, 3);
  for_each_piece({0, input_[0]}, ceil_div(kRows, pixels), [&](Range images) {
    const Scratch room(images.size() * pixels * patch_size(), dtype);
    visit(images, Matrix{room, images.size() * pixels, patch_size(), patch_size()});
  });
}

template <class Visit>
void Patches::for_each_run(const Visit& visit) const {
  const int64_t channels = input_[3];
  for (int64_t pixel = 0; pixel < output_.product(1, 3); ++pixel) {
    const int64_t top = pixel / output_[2] * spec_.stride - spec_.padding;
    const int64_t left = pixel % output_[2] * spec_.stride - spec_.padding;
    const Range rows = Range{top, top + weight_[2]}.overlap({0, input_[1]});
    const Range columns = Range{left, left + weight_[3]}.overlap({0, input_[2]});
    for (int64_t row = rows.begin; row < rows.end && !columns.empty(); ++row) {
      visit(pixel * patch_size() + ((row - top) * weight_[3] + columns.begin - left) * channels,
            (row * input_[2] + columns.begin) * channels, columns.size() * channels);
    }
  }
}

void Patches::cut(Elements input, Range images, const Matrix& patches) const {
  const int64_t size = output_.product(1, 3) * patch_size();
  parallel_for(images.size(), size, [&](Range mine) {
    for (int64_t index = mine.begin; index < mine.end; ++index) {
      const Elements image = input + (images.begin + index) * input_.product(1, 4);
      const Elements room = patches.first + index * size;
      int64_t done = 0;
      for_each_run([&](int64_t to, int64_t from, int64_t count) {
        set_zero(room + done, to - done);
        convert(image + from, room + to, count);
        done = to + count;
      });
      set_zero(room + done, size - done);
    }
  });
}

void Patches::forward(Elements input, Elements filters, Elements output) const {
  for_each_batch(input.dtype, [&](Range images, const Matrix& patches) {
    cut(input, images, patches);
    gemm(patches, filters_in(filters).transposed(), pixels_of(output, images));
  });
}

void Patches::backward_input(Elements filters, Elements d_output, Elements d_input) const {
  const int64_t image_size = input_.product(1, 4), pixels = output_.product(1, 3);
  for_each_batch(fp32, [&](Range images, const Matrix& d_patches) {
    gemm(pixels_of(d_output, images), filters_in(filters), d_patches);
    parallel_for(images.size(), pixels * patch_size(), [&](Range mine) {
      const Scratch sums(image_size);
      for (int64_t index = mine.begin; index < mine.end; ++index) {
        set_zero(sums, image_size);
        for_each_run([&](int64_t from, int64_t to, int64_t count) {
          const float* const terms = d_patches.row(index * pixels).floats() + from;
          std::transform(terms, terms + count, sums.floats() + to, sums.floats() + to, std::plus());
        });
        convert(sums, d_input + (images.begin + index) * image_size, image_size);
      }
    });
  });
}

void Patches::backward_weight(Elements input, Elements d_output, Elements d_filters) const {
  for_each_batch(input.dtype, [&](Range images, const Matrix& patches) {
    cut(input, images, patches);
    gemm(pixels_of(d_output, images).transposed(), patches, filters_in(d_filters),
         {.accumulate = images.begin > 0});
  });
}

}  // namespace sherd::kernels
