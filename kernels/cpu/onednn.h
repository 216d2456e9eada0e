#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/cpu/elements.h"

namespace sherd::kernels {

inline const dnnl::engine& onednn_engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

inline dnnl::stream& onednn_stream() {
  thread_local dnnl::stream stream(onednn_engine());
  return stream;
}

/// For a primitive that adds to its output or overwrites it. It must be given its working memory, so that
/// cached ones hold none.
inline dnnl::primitive_attr attributes_for(bool accumulate) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (accumulate) {
    dnnl::post_ops after;
    after.append_sum();
    attributes.set_post_ops(after);
  }
  return attributes;
}

inline void execute(const dnnl::primitive& primitive, const dnnl::memory::desc& working_memory,
                    std::unordered_map<int, dnnl::memory> arguments) {
  const Scratch scratch(static_cast<int64_t>(working_memory.get_size()), uint8);
  arguments.emplace(DNNL_ARG_SCRATCHPAD, dnnl::memory(working_memory, onednn_engine(), scratch.data));
  primitive.execute(onednn_stream(), arguments);
  onednn_stream().wait();
}

/// Copies between layouts.
inline void reorder(const dnnl::memory& from, const dnnl::memory& to, bool accumulate = false) {
  const dnnl::reorder::primitive_desc found(from, to, attributes_for(accumulate));
  execute(dnnl::reorder(found), found.scratchpad_desc(), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

/// For the floating dtypes.
inline dnnl::memory::data_type onednn_type(DType dtype) {
  using Type = dnnl::memory::data_type;
  if (dtype == fp32) return Type::f32;
  return dtype == bf16 ? Type::bf16 : Type::f16;
}

}  // namespace sherd::kernels
