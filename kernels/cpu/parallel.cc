#include "kernels/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <vector>

namespace sherd::kernels {
namespace {

constexpr int64_t kElementsWorthAThread = 16384;
constexpr int64_t kLongestRun = 2048;

template <size_t Bytes>
void copy_each(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride, int64_t count) {
  if (from_stride == 0 && to_stride == 1) {  // broadcasting, as a loop that the compiler vectorises
    std::array<std::byte, Bytes> value{};
    std::memcpy(value.data(), from, Bytes);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * Bytes, value.data(), Bytes);
  } else {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_stride * Bytes, from + i * from_stride * Bytes, Bytes);
  }
}

void copy_strided(Elements from, int64_t from_stride, Elements to, int64_t to_stride, int64_t count) {
  switch (size_of(from.dtype)) {
    case 1: copy_each<1>(from.data, from_stride, to.data, to_stride, count); break;
    case 2: copy_each<2>(from.data, from_stride, to.data, to_stride, count); break;
    case 4: copy_each<4>(from.data, from_stride, to.data, to_stride, count); break;
    default: copy_each<8>(from.data, from_stride, to.data, to_stride, count);
  }
}

/// The runs that cover some operands, numbered.
class Runs {
 public:
  Runs(std::initializer_list<Tensor> inputs, std::initializer_list<Tensor> outputs)
      : input_count_(inputs.size()) {
    for (const Tensor& input : inputs) operands_.push_back(&input);
    for (const Tensor& output : outputs) operands_.push_back(&output);
    dimensions_ = merge_dimensions(operands_);
    runs_in_row_ = ceil_div(row().size, kLongestRun);
  }

  int64_t count() const { return operands_.front()->numel() / row().size * runs_in_row_; }
  int64_t length() const { return std::min(row().size, kLongestRun); }

  /// An operand whose elements are not consecutive passes through `staging`.
  void visit(int64_t index, Elements staging, const std::function<void(Run)>& body) const {
    const Run strided = locate(index);
    Run run = strided;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (row().strides[i] == 1) continue;
      run.operands[i].data = (staging + static_cast<int64_t>(i) * kLongestRun).data;
      if (i < input_count_)
        copy_strided(strided.operands[i], row().strides[i], run.operands[i], 1, run.count);
    }
    body(run);
    for (size_t i = input_count_; i < operands_.size(); ++i) {
      if (row().strides[i] != 1)
        copy_strided(run.operands[i], 1, strided.operands[i], row().strides[i], run.count);
    }
  }

 private:
  const Dimension& row() const { return dimensions_.front(); }

  Run locate(int64_t index) const {
    const int64_t start = index % runs_in_row_ * kLongestRun;
    Run run{.count = std::min(kLongestRun, row().size - start)};
    for (size_t i = 0; i < operands_.size(); ++i)
      run.operands[i] = Elements(*operands_[i]) + start * row().strides[i];
    int64_t rest = index / runs_in_row_;
    for (const Dimension& outer : std::span(dimensions_).subspan(1)) {
      const int64_t position = rest % outer.size;
      rest /= outer.size;
      for (size_t i = 0; i < operands_.size(); ++i)
        run.operands[i] = run.operands[i] + position * outer.strides[i];
    }
    return run;
  }

  size_t input_count_;
  std::vector<const Tensor*> operands_;
  std::vector<Dimension> dimensions_;
  int64_t runs_in_row_ = 0;
};

}  // namespace

int thread_count() { return omp_get_max_threads(); }

int64_t useful_threads(int64_t count, int64_t cost) {
  // All threads or one: OpenMP's pool is slow to change size.
  return count > 1 && count * cost >= 2 * kElementsWorthAThread ? thread_count() : 1;
}

void parallel_for(int64_t count, int64_t cost, const std::function<void(Range)>& body) {
  const Range all{0, count};
  if (useful_threads(count, cost) == 1) {
    if (count > 0) body(all);
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel
  try {
    const Range mine = all.part(omp_get_thread_num(), omp_get_num_threads());
    omp_set_num_threads(1);  // lasts until the end of the region
    if (!mine.empty()) body(mine);
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

void for_each_run(std::initializer_list<Tensor> inputs, std::initializer_list<Tensor> outputs,
                  const std::function<void(Run)>& body) {
  if (outputs.begin()->numel() == 0) return;
  const Runs runs(inputs, outputs);
  parallel_for(runs.count(), runs.length(), [&](Range mine) {
    const Scratch staging(kMaxOperands * kLongestRun, int64);
    for (int64_t index = mine.begin; index < mine.end; ++index) runs.visit(index, staging, body);
  });
}

}  // namespace sherd::kernels
