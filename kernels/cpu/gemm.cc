#include "kernels/cpu/gemm.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"

namespace sherd::kernels {
namespace {

/// A matmul primitive for one set of shapes, with its arguments ready to be pointed at data.
class Primitive {
 public:
  Primitive(const Matrix& left, const Matrix& right, const Matrix& output, const GemmOptions& options) {
    const dnnl::memory::desc bias =
        options.bias ? describe({options.bias, 1, output.columns, output.columns}) : dnnl::memory::desc();
    const dnnl::memory::desc any_layout({right.rows, right.columns}, onednn_type(right.first.dtype),
                                        dnnl::memory::format_tag::any);
    const bool packs = is_worth_packing(left, right);
    const dnnl::matmul::primitive_desc found(onednn_engine(), describe(left),
                                             packs ? any_layout : describe(right), bias, describe(output),
                                             attributes_for(options.accumulate), /*allow_empty=*/true);
    if (!found || (options.route == GemmRoute::fastest && !beats_sgemm(found.impl_info_str()))) return;

    matmul_ = dnnl::matmul(found);
    if (packs) {
      unpacked_ = dnnl::memory(describe(right), onednn_engine(), nullptr);
      packed_bytes_ = static_cast<int64_t>(found.weights_desc().get_size());
    }
    scratch_bytes_ = static_cast<int64_t>(found.scratchpad_desc().get_size());
    const auto add = [&](int role, const dnnl::memory::desc& layout) {
      arguments_.emplace(role, dnnl::memory(layout, onednn_engine(), nullptr));
    };
    add(DNNL_ARG_SRC, found.src_desc());
    add(DNNL_ARG_WEIGHTS, found.weights_desc());
    add(DNNL_ARG_DST, found.dst_desc());
    if (scratch_bytes_ > 0) add(DNNL_ARG_SCRATCHPAD, found.scratchpad_desc());
    if (options.bias) add(DNNL_ARG_BIAS, found.bias_desc());
  }

  bool exists() const { return !arguments_.empty(); }

  void run(Elements left, Elements right, Elements output, Elements bias) {
    arguments_.at(DNNL_ARG_SRC).set_data_handle(left.data);
    const Scratch packed(packed_bytes_, uint8);
    arguments_.at(DNNL_ARG_WEIGHTS).set_data_handle(unpacked_ ? packed.data : right.data);
    if (unpacked_) {
      unpacked_.set_data_handle(right.data);
      reorder(unpacked_, arguments_.at(DNNL_ARG_WEIGHTS));
    }
    arguments_.at(DNNL_ARG_DST).set_data_handle(output.data);
    if (bias) arguments_.at(DNNL_ARG_BIAS).set_data_handle(bias.data);
    const Scratch scratch(scratch_bytes_, uint8);
    if (scratch_bytes_ > 0) arguments_.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch.data);
    matmul_.execute(onednn_stream(), arguments_);
    onednn_stream().wait();
  }

 private:
  static dnnl::memory::desc describe(const Matrix& matrix) {
    using Dims = dnnl::memory::dims;
    return {Dims{matrix.rows, matrix.columns}, onednn_type(matrix.first.dtype),
            matrix.is_transposed ? Dims{1, matrix.stride} : Dims{matrix.stride, 1}};
  }

  /// Otherwise oneDNN packs the right side again for each few hundred rows. Packing a transposed one ahead is
  /// slower still, and a large one would leave the cache.
  static bool is_worth_packing(const Matrix& left, const Matrix& right) {
    const int64_t bytes = right.rows * right.columns * size_of(right.first.dtype);
    return !right.is_transposed && left.rows >= 512 && bytes >= (512 << 10) && bytes <= (16 << 20);
  }

  /// The others are reference loops or emulation. On AVX2, large products run at half of sgemm's speed.
  static bool beats_sgemm(std::string_view implementation) {
    return implementation.starts_with("brg") && implementation.find(":avx2") == std::string_view::npos;
  }

  dnnl::matmul matmul_;
  dnnl::memory unpacked_;
  int64_t scratch_bytes_ = 0, packed_bytes_ = 0;
  std::unordered_map<int, dnnl::memory> arguments_;
};

/// Cached by thread, since running one changes its arguments.
Primitive& primitive_for(const Matrix& left, const Matrix& right, const Matrix& output,
                         const GemmOptions& options) {
  constexpr size_t kCacheLimit = 4096;
  const auto layout = [](const Matrix& m) {
    return std::tuple(m.rows, m.columns, m.stride, m.is_transposed, m.first.dtype);
  };
  auto key = std::tuple(layout(left), layout(right), layout(output), static_cast<bool>(options.bias),
                        options.bias.dtype, options.accumulate, options.route, thread_count());
  thread_local std::map<decltype(key), Primitive> cache;
  if (cache.size() > kCacheLimit) cache.clear();
  return cache.try_emplace(key, left, right, output, options).first->second;
}

void copy_matrix(const Matrix& from, const Matrix& to) {
  if (from.is_transposed) {
    copy_matrix(from.transposed(), to.transposed());
    return;
  }
  parallel_for(from.rows, from.columns, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) convert(from.row(row), to.row(row), from.columns);
  });
}

/// Whether rows of fp32 this far apart fall into a few sets of the cache, and so evict each other.
bool crowds_the_cache(int64_t stride) { return stride % 256 == 0; }

/// The matrix itself if it is fp32 and need not move, and otherwise room for it in fp32.
class Widened : public Matrix {
 public:
  explicit Widened(const Matrix& narrow, bool must_move = false)
      : Matrix(narrow), narrow_(narrow), room_(must_move || first.dtype != fp32 ? padded_size() : 0) {
    if (!must_move && first.dtype == fp32) return;
    first = room_;
    stride = padded_stride();
  }

  const Widened& load() const {
    if (first.data != narrow_.first.data) copy_matrix(narrow_, *this);
    return *this;
  }
  void store() const {
    if (first.data != narrow_.first.data) copy_matrix(*this, narrow_);
  }

 private:
  int64_t padded_stride() const {
    const int64_t length = is_transposed ? rows : columns;
    return crowds_the_cache(length) ? length + 16 : length;
  }
  int64_t padded_size() const { return padded_stride() * (is_transposed ? columns : rows); }

  Matrix narrow_;
  Scratch room_;
};

void sgemm(const Matrix& left, const Matrix& right, const Matrix& output, bool accumulate) {
  const dnnl::status status =
      dnnl::sgemm(left.is_transposed ? 'T' : 'N', right.is_transposed ? 'T' : 'N', left.rows, right.columns,
                  left.columns, 1, left.first.floats(), left.stride, right.first.floats(), right.stride,
                  accumulate ? 1 : 0, output.first.floats(), output.stride);
  require(status == dnnl::status::success, "oneDNN failed to multiply {}x{} by {}x{}, with status {}",
          left.rows, left.columns, right.rows, right.columns, static_cast<int>(status));
}

void add_bias(Elements bias, const Matrix& sums, bool accumulate) {
  const Scratch widened(sums.columns);
  convert(bias, widened, sums.columns);
  parallel_for(sums.rows, sums.columns, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const std::span<float> sum(sums.row(row).floats(), sums.columns);
      if (accumulate) {
        std::ranges::transform(sum, std::span(widened.floats(), sums.columns), sum.begin(), std::plus());
      } else {
        convert(widened, sum.data(), sums.columns);
      }
    }
  });
}

void gemm_in_fp32(const Matrix& left, const Matrix& right, const Matrix& output, const GemmOptions& options) {
  // sgemm may walk down a side without packing it, which such a stride slows to half. A copy pays if it is
  // reused.
  constexpr int64_t kReuses = 64;
  const bool moves_left = left.is_transposed && crowds_the_cache(left.stride) && output.columns >= kReuses;
  const bool moves_right = !right.is_transposed && crowds_the_cache(right.stride) && output.rows >= kReuses;
  const bool copies = moves_left || moves_right || left.first.dtype != fp32 || output.first.dtype != fp32;
  // Copying a block of this side takes about a hundredth of the time of multiplying it.
  const int64_t side = copies ? 1280 : INT32_MAX;
  for_each_piece({0, output.rows}, side, [&](Range rows) {
    for_each_piece({0, output.columns}, side, [&](Range columns) {
      const Widened sums(output.block(rows, columns));
      if (options.accumulate) sums.load();
      if (options.bias) add_bias(options.bias + columns.begin, sums, options.accumulate);
      bool has_terms = options.accumulate || options.bias;
      for_each_piece({0, left.columns}, side, [&](Range inner) {
        const Widened a(left.block(rows, inner), moves_left);
        const Widened b(right.block(inner, columns), moves_right);
        sgemm(a.load(), b.load(), sums, std::exchange(has_terms, true));
      });
      for (int64_t row = 0; row < sums.rows && !has_terms; ++row) set_zero(sums.row(row), sums.columns);
      sums.store();
    });
  });
}

/// Multiplies, and returns true, if the product is one that oneDNN cuts badly, such as one with a vocabulary.
bool gemm_in_pieces(const Matrix& left, const Matrix& right, const Matrix& output,
                    const GemmOptions& options) {
  constexpr int64_t kLong = 8192, kRound = 1024, kShort = 256, kPanel = 64, kCacheBytes = 16 << 20;
  const int64_t panels = ceil_div(output.columns, kPanel);
  const auto is_awkward = [](int64_t size) { return size > kLong && size % kRound != 0; };
  const auto cut = [](int64_t size) {
    return std::array{Range{0, size - size % kRound}, Range{size - size % kRound, size}};
  };
  const auto multiply_columns = [&](Range columns) {
    gemm(left, right.block({0, right.rows}, columns), output.block({0, output.rows}, columns),
         {options.accumulate, options.bias + columns.begin, options.route});
  };
  if (is_awkward(output.rows)) {
    for (const Range rows : cut(output.rows)) gemm(left.slice(rows), right, output.slice(rows), options);
  } else if (is_awkward(output.columns)) {
    std::ranges::for_each(cut(output.columns), multiply_columns);
  } else if (left.columns > kLong && output.rows >= kPanel &&
             output.rows * output.columns * size_of(fp32) <= kCacheBytes) {
    // The sums stay in the cache, and each side is read from memory once.
    const Widened sums(output);
    if (options.accumulate) sums.load();
    for (int64_t first = 0; first < left.columns; first += kShort) {
      const Range inner{first, std::min(left.columns, first + kShort)};
      gemm(left.block({0, left.rows}, inner), right.slice(inner), sums,
           first == 0 ? options : GemmOptions{.accumulate = true, .route = options.route});
    }
    sums.store();
  } else if (useful_threads(panels, output.rows * kPanel) > 1 && output.rows >= kPanel &&
             output.columns >= kShort * thread_count() &&
             left.rows * left.columns * size_of(left.first.dtype) <= kCacheBytes) {
    // No thread then packs, or reads from another's cache, a part of the right side that it does not own.
    parallel_for(panels, output.rows * kPanel, [&](Range mine) {
      multiply_columns({mine.begin * kPanel, std::min(output.columns, mine.end * kPanel)});
    });
  } else {
    return false;
  }
  return true;
}

/// The matrix in the last two dimensions.
Matrix matrix_of(const Tensor& tensor, int64_t batch) {
  const Elements first = Elements(tensor) + (tensor.ndim() == 3 ? batch * tensor.strides()[0] : 0);
  const auto [stride, is_transposed] = layout_of(tensor);
  return {first, tensor.size(-2), tensor.size(-1), stride, is_transposed};
}

}  // namespace

void gemm(const Matrix& left, const Matrix& right, const Matrix& output, const GemmOptions& options) {
  if (output.rows == 0 || output.columns == 0 || gemm_in_pieces(left, right, output, options)) return;
  if (left.columns > 0 && options.route != GemmRoute::sgemm) {
    if (Primitive& primitive = primitive_for(left, right, output, options); primitive.exists()) {
      primitive.run(left.first, right.first, output.first, options.bias);
      return;
    }
  }
  gemm_in_fp32(left, right, output, options);
}

bool has_native_gemm(DType dtype) {
  constexpr int64_t kSide = 64;
  const Matrix input{{nullptr, dtype}, kSide, kSide, kSide}, output{{nullptr, fp32}, kSide, kSide, kSide};
  return dtype == fp32 || primitive_for(input, input, output, {}).exists();
}

bool has_native_matmul(DType dtype) { return Rank::current().gpu() != nullptr || has_native_gemm(dtype); }

void Matmul::run_on_cpu() const {
  if (addend) Copy{addend, output.tensor}.run_on_cpu();
  const auto multiply = [this](Range batches) {
    for (int64_t batch = batches.begin; batch < batches.end; ++batch) {
      gemm(matrix_of(left, batch), matrix_of(right, batch), matrix_of(output.tensor, batch),
           {.accumulate = output.accumulate || addend, .bias = bias});
    }
  };
  const int64_t batches = left.ndim() == 3 ? left.size(0) : 1;
  if (batches >= thread_count()) {
    parallel_for(batches, left.size(-2) * right.size(-1), multiply);
  } else {
    multiply({0, batches});
  }
  if (gelu_output) Unary{UnaryOp::gelu_tanh, output.tensor, gelu_output}.run_on_cpu();
}

}  // namespace sherd::kernels
