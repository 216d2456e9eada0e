#pragma once

#include "kernels/kernel.h"

namespace sherd::kernels {

inline constexpr std::string_view kBadIndex = "index {} is outside a table of {} entries";

/// As many rows of `table` as `ids` can name, so that a trace counts no more bytes than can move. Streams
/// order their work by the entire storage.
inline Tensor limit_rows(const Tensor& table, const Tensor& ids) {
  return table.slice(0, {0, std::min(table.size(0), ids.numel())});
}

/// Copies the rows of a table that `ids` name. Throws if one is out of range.
struct Embedding {
  Tensor table;   // [entries, width]
  Tensor ids;     // int32 [rows]
  Tensor output;  // [rows, width]

  Access access() const { return {{limit_rows(table, ids), ids}, {output}}; }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

/// Adds the rows of each entry in their order, so the result does not depend on threads.
struct EmbeddingBackward {
  Tensor ids, d_output;
  Destination d_table;
  /// An entry that gets no gradient.
  int32_t padding_id = -1;

  Access access() const {
    return {{ids, d_output}, {d_table.accumulate ? limit_rows(d_table.tensor, ids) : d_table.tensor}};
  }
  void run_on_cpu() const;
  [[gnu::weak]] void run_on_cuda(GpuQueue& queue) const;
};

}  // namespace sherd::kernels
