#include "kernels/cuda/cublas.h"

#include "kernels/cuda/fallback.h"

namespace sherd::kernels::cuda {
namespace {

constexpr uint64_t kMostWorkspaceBytes = uint64_t{32} << 20;
constexpr size_t kMostPlans = 4096;
constexpr int kMaxAlgorithmCount = 4;

void check(cublasStatus_t status, std::source_location at = std::source_location::current()) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLASLt: {} ({}:{})", cublasLtGetStatusString(status), at.file_name(), at.line());
}

/// True if the arguments were rejected before anything ran. Throws for any other failure.
bool is_refusal(cublasStatus_t status, std::source_location at = std::source_location::current()) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return true;
  check(status, at);
  return false;
}

void report_refusal(const Matmul& product, std::string_view reason) {
  report_fallback(
      fmt::format("a matmul from {} to {}{}{}{} takes a slower path, because cuBLASLt refuses it: {}",
                  product.left.dtype(), product.output.tensor.dtype(), product.bias ? " with a bias" : "",
                  product.addend ? " with an addend" : "", product.gelu_output ? " with GELU" : "", reason));
}

cublasLtEpilogue_t get_epilogue(const Matmul& product) {
  if (product.gelu_output) return product.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  return product.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// cuBLASLt checks the size of each attribute, so `Value` is spelled out as its header gives it.
template <class Value, class Setter, class Descriptor, class Attribute>
void set(Setter setter, const Descriptor& descriptor, Attribute attribute,
         std::type_identity_t<Value> value) {
  check(setter(descriptor.get(), attribute, static_cast<const void*>(&value), sizeof value));
}

cudaDataType_t cublas_type(DType dtype) {
  if (dtype == fp32) return CUDA_R_32F;
  return dtype == bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

}  // namespace

Cublas::Operand::Operand(const Tensor& tensor)
    : dtype(tensor.dtype()),
      is_transposed(layout_of(tensor).is_transposed),
      rows(tensor.size(is_transposed ? -2 : -1)),
      columns(tensor.size(is_transposed ? -1 : -2)),
      stride(layout_of(tensor).stride),
      batch_stride(tensor.ndim() == 3 ? tensor.strides()[0] : 0),
      batches(tensor.ndim() == 3 ? static_cast<int32_t>(tensor.size(0)) : 1),
      alignment(sherd::cuda::alignment_of(tensor.data(), (stride | batch_stride) * size_of(dtype))) {}

Cublas::Cublas(sherd::cuda::Queue& queue) : stream_(queue.stream()) {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle));
  handle_.reset(handle);
}

bool Cublas::try_run(const Matmul& product) {
  const auto& [left, right, bias, output, addend, gelu_output] = product;
  if (bias && bias.dtype() != output.tensor.dtype()) return false;
  // With GELU, D is its result, and the matrix before it goes to the epilogue's auxiliary output.
  const Tensor &d = gelu_output ? gelu_output : output.tensor, &c = addend ? addend : d;
  const auto get_alignment = [](const Tensor& tensor) {
    return tensor ? sherd::cuda::alignment_of(tensor.data()) : 0;
  };
  const Problem problem{Operand(right), Operand(left),       Operand(c),
                        Operand(d),     get_alignment(bias), gelu_output ? get_alignment(output.tensor) : 0};
  if (plans_.size() > kMostPlans) plans_.clear();
  auto known = plans_.find(problem);
  if (known == plans_.end()) known = plans_.emplace(problem, make_plan(problem, product)).first;
  Plan& plan = known->second;

  set_epilogue_operands(plan, product);
  const float alpha = 1, beta = output.accumulate || addend ? 1 : 0;
  for (; !plan.algorithms.empty(); plan.algorithms.erase(plan.algorithms.begin())) {
    const cublasLtMatmulHeuristicResult_t& algorithm = plan.algorithms.front();
    const Tensor workspace = Tensor::empty({static_cast<int64_t>(algorithm.workspaceSize)}, uint8);
    const cublasStatus_t status =
        cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, right.data(), plan.a.get(), left.data(),
                       plan.b.get(), &beta, c.data(), plan.c.get(), d.data(), plan.c.get(), &algorithm.algo,
                       workspace.data(), algorithm.workspaceSize, stream_);
    if (!is_refusal(status)) {
      Rank::current().trace().record_path(gelu_output ? "cuBLASLt with GELU" : "cuBLASLt");
      return true;
    }
    if (plan.algorithms.size() == 1) report_refusal(product, cublasLtGetStatusString(status));
  }
  return false;
}

void Cublas::set_epilogue_operands(const Plan& plan, const Matmul& product) {
  constexpr auto kDescribe = cublasLtMatmulDescSetAttribute;
  if (product.bias)
    set<const void*>(kDescribe, plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data());
  if (product.gelu_output)
    set<void*>(kDescribe, plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
               product.output.tensor.data());
}

Cublas::Layout Cublas::describe(const Operand& operand) {
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, cublas_type(operand.dtype), operand.rows, operand.columns,
                                   operand.stride));
  Layout layout(created);
  set<int32_t>(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, operand.batches);
  set<int64_t>(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
               operand.batch_stride);
  return layout;
}

Cublas::Plan Cublas::make_plan(const Problem& problem, const Matmul& product) const {
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));  // never TF32
  Plan plan{decltype(Plan::operation)(operation), describe(problem.a), describe(problem.b),
            describe(problem.c)};
  constexpr auto kDescribe = cublasLtMatmulDescSetAttribute;
  set<int32_t>(kDescribe, plan.operation, CUBLASLT_MATMUL_DESC_TRANSA,
               problem.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(kDescribe, plan.operation, CUBLASLT_MATMUL_DESC_TRANSB,
               problem.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<uint32_t>(kDescribe, plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, get_epilogue(product));
  if (product.gelu_output)
    set<int64_t>(kDescribe, plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, problem.d.stride);
  set_epilogue_operands(plan, product);  // for their alignment

  cublasLtMatmulPreference_t created = nullptr;
  check(cublasLtMatmulPreferenceCreate(&created));
  const sherd::cuda::Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> wishes(created);
  constexpr auto kWish = cublasLtMatmulPreferenceSetAttribute;
  set<uint64_t>(kWish, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  // The other schemes of split-K round partial sums to the output's dtype.
  set<uint32_t>(kWish, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<uint32_t>(kWish, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  set<uint32_t>(kWish, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  set<uint32_t>(kWish, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment);
  set<uint32_t>(kWish, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.d.alignment);

  plan.algorithms.resize(kMaxAlgorithmCount);
  int found_count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation, plan.a.get(), plan.b.get(), plan.c.get(), plan.c.get(), wishes.get(),
      kMaxAlgorithmCount, plan.algorithms.data(), &found_count);
  plan.algorithms.resize(is_refusal(status) ? 0 : found_count);
  if (plan.algorithms.empty())
    report_refusal(product,
                   status == CUBLAS_STATUS_SUCCESS ? "no algorithm" : cublasLtGetStatusString(status));
  return plan;
}

}  // namespace sherd::kernels::cuda
