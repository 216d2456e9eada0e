#include <cudnn_frontend.h>

#include <mutex>

#include "kernels/cuda/cudnn.h"

namespace sherd::kernels::cuda {
namespace {

namespace fe = cudnn_frontend;
using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr int64_t kMostConvolutionWorkspace = int64_t{1} << 30;

void check(cudnnStatus_t status) {
  require(status == CUDNN_STATUS_SUCCESS, "cuDNN: {}", cudnnGetErrorString(status));
}

fe::DataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case bf16: return fe::DataType_t::BFLOAT16;
    case fp16: return fe::DataType_t::HALF;
    case int64: return fe::DataType_t::INT64;
    default: return fe::DataType_t::FLOAT;
  }
}

/// cuDNN keeps 0 for tensors without one.
int64_t uid_of(size_t index) { return static_cast<int64_t>(index) + 1; }

class GraphBuilder {
 public:
  explicit GraphBuilder(const CudnnCall& call) : settings_(call.settings), operands_(call.operands) {
    graph->set_io_data_type(cudnn_type(operands_[0].dtype()))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    switch (settings_.op) {
      case CudnnOp::attention: {
        const auto [result, log_sum_exp] = graph->sdpa(
            input(0), input(1), input(2), attending(fe::graph::SDPA_attributes()).set_generate_stats(true));
        output(3, result);
        output(4, log_sum_exp);
        break;
      }
      case CudnnOp::attention_backward: {
        const auto gradients =
            graph->sdpa_backward(input(0), input(1), input(2), input(3), input(5), input(4),
                                 attending(fe::graph::SDPA_backward_attributes())
                                     .set_deterministic_algorithm(settings_.deterministic));
        for (size_t i = 0; i < gradients.size(); ++i) output(6 + i, gradients[i]);
        break;
      }
      case CudnnOp::convolution:
        output(2, graph->conv_fprop(input(0), input(1), sliding(fe::graph::Conv_fprop_attributes())));
        break;
      case CudnnOp::convolution_backward_input:
        output(0, graph->conv_dgrad(input(2), input(1), sliding(fe::graph::Conv_dgrad_attributes())));
        break;
      case CudnnOp::convolution_backward_weight:
        output(1, graph->conv_wgrad(input(2), input(0), sliding(fe::graph::Conv_wgrad_attributes())));
        break;
    }
  }

  const std::shared_ptr<fe::graph::Graph> graph = std::make_shared<fe::graph::Graph>();

 private:
  fe::graph::Tensor_attributes& describe(size_t index, fe::graph::Tensor_attributes& attributes) const {
    const Tensor& tensor = operands_[index];
    return attributes.set_uid(uid_of(index))
        .set_data_type(cudnn_type(tensor.dtype()))
        .set_dim({tensor.shape().begin(), tensor.shape().end()})
        .set_stride({tensor.strides().begin(), tensor.strides().end()});
  }
  Operand input(size_t index) const {
    fe::graph::Tensor_attributes attributes;
    return graph->tensor(describe(index, attributes));
  }
  void output(size_t index, const Operand& result) const { describe(index, *result).set_output(true); }

  template <class Attributes>
  Attributes attending(Attributes attributes) const {
    attributes.set_attn_scale(settings_.scale).set_causal_mask(settings_.causal);
    if (settings_.dropout > 0)
      attributes.set_dropout(settings_.dropout, input(operands_.size() - 2), input(operands_.size() - 1));
    return attributes;
  }
  template <class Attributes>
  Attributes sliding(Attributes attributes) const {
    return attributes.set_padding({settings_.padding, settings_.padding})
        .set_stride({settings_.stride, settings_.stride})
        .set_dilation({1, 1});
  }

  const CudnnSettings& settings_;
  const std::vector<Tensor>& operands_;
};

void choose_convolution_engines(fe::graph::Graph& graph, const CudnnCall& call) {
  using Note = fe::NumericalNote_t;
  graph.deselect_workspace_greater_than(kMostConvolutionWorkspace);
  graph.deselect_numeric_notes({Note::DOWN_CONVERT_INPUTS});
  // Tensor cores would mean TF32, and the two transforms lose digits of their own.
  if (call.operands[0].dtype() == fp32)
    graph.deselect_numeric_notes({Note::TENSOR_CORE, Note::WINOGRAD, Note::FFT});
  if (call.settings.deterministic) graph.deselect_numeric_notes({Note::NONDETERMINISTIC});
}

struct BuiltGraph {
  /// Null if cuDNN declines, and then there is a reason.
  std::shared_ptr<fe::graph::Graph> graph;
  int64_t workspace_bytes = 0;
  std::string reason;
};

BuiltGraph build_graph(const CudnnCall& call, cudnnHandle_t handle) {
  const std::shared_ptr graph = GraphBuilder(call).graph;
  fe::error_t status = graph->validate();
  if (status.is_good()) status = graph->build_operation_graph(handle);
  if (status.is_good()) status = graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
  if (status.is_good() && call.settings.op >= CudnnOp::convolution) choose_convolution_engines(*graph, call);
  if (status.is_good()) status = graph->check_support();
  if (status.is_good()) status = graph->build_plans();
  int64_t workspace_bytes = 0;
  if (status.is_good()) status = graph->get_workspace_size(workspace_bytes);
  return status.is_good() ? BuiltGraph{graph, workspace_bytes} : BuiltGraph{.reason = status.get_message()};
}

/// A plan takes tenths of a second to build, so all ranks of a process that use one GPU share its handle and
/// its plans. Neither is thread-safe.
struct DeviceState {
  static DeviceState& get_current() {
    static std::mutex states_mutex;
    static auto& states = *new std::map<int, DeviceState>();  // never destroyed: CUDA may shut down first
    int device = 0;
    sherd::cuda::check(cudaGetDevice(&device));
    const std::scoped_lock lock(states_mutex);
    return states[device];
  }

  DeviceState() { check(cudnnCreate(&handle)); }

  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
  std::map<CudnnCall::Key, BuiltGraph> graphs;
};

class Handle final : public CudnnHandle {
 public:
  explicit Handle(cudaStream_t stream) : stream_(stream) {}

  int64_t get_version() const override { return static_cast<int64_t>(cudnnGetVersion()); }

  Plan make_plan(const CudnnCall& call) const override {
    const std::scoped_lock lock(state_.mutex);
    check(cudnnSetStream(state_.handle, stream_));
    auto known = state_.graphs.find(call.make_key());
    if (known == state_.graphs.end())
      known = state_.graphs.emplace(call.make_key(), build_graph(call, state_.handle)).first;
    const BuiltGraph& built = known->second;
    if (!built.graph) return {.reason = built.reason};
    return {std::bind_front(&Handle::execute, this, built.graph), built.workspace_bytes};
  }

 private:
  void execute(const std::shared_ptr<fe::graph::Graph>& graph, std::span<const Tensor> operands,
               void* workspace) const {
    std::unordered_map<int64_t, void*> addresses;
    for (size_t i = 0; i < operands.size(); ++i) addresses[uid_of(i)] = operands[i].data();
    const std::scoped_lock lock(state_.mutex);
    check(cudnnSetStream(state_.handle, stream_));
    fe::error_t status = graph->execute(state_.handle, addresses, workspace);
    if (status.is_bad()) fail("cuDNN: {}", status.get_message());
  }

  cudaStream_t stream_;
  DeviceState& state_ = DeviceState::get_current();
};

}  // namespace

std::string cudnn_objection_to(const CudnnCall& call) {
  return GraphBuilder(call).graph->validate().get_message();
}

std::unique_ptr<CudnnHandle> CudnnHandle::open(cudaStream_t stream) {
  return std::make_unique<Handle>(stream);
}

}  // namespace sherd::kernels::cuda
