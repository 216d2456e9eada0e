#include <cublasLt.h>

#include "runtime/cuda/api.h"
#include "tests/emulator/machine.h"

using namespace emulator;

struct cublasLtContext {};

struct cublasLtMatrixLayoutOpaque_t {
  size_t bytes() const {
    return ((batches - 1) * batch_stride + (columns - 1) * stride + rows) * size_of(dtype);
  }
  int64_t index(int64_t batch, int64_t row, int64_t column, int32_t operation = CUBLAS_OP_N) const {
    return batch * batch_stride + (operation == CUBLAS_OP_T ? row * stride + column : column * stride + row);
  }

  sherd::DType dtype;
  int64_t rows, columns, stride;
  int32_t batches = 1;
  int64_t batch_stride = 0;
};

struct cublasLtMatmulDescOpaque_t {
  bool has(cublasLtEpilogue_t part) const { return (epilogue & part) == part; }

  int32_t a = CUBLAS_OP_N, b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  void* auxiliary = nullptr;
  int64_t auxiliary_stride = 0;
};

struct cublasLtMatmulPreferenceOpaque_t {
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

namespace {

constexpr size_t kWorkspaceBytes = 1024;

template <class Field>
cublasStatus_t assign(Field& field, const void* value, size_t bytes) {
  rule(bytes == sizeof field, "an attribute of {} bytes was given {}", sizeof field, bytes);
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t create(T** handle, const T& value = {}) {
  *handle = new T(value);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(const auto* handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

[[gnu::noinline, gnu::no_sanitize_address]] double compute_dot(const double* a, const double* b,
                                                               int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

struct Product {
  void operator()() const {
    const int64_t terms = operation.a == CUBLAS_OP_T ? a.rows : a.columns;
    std::memset(workspace, 0xFF, kWorkspaceBytes);
    // Each operand is converted once, with its terms contiguous.
    std::vector<double> rows(d.batches * d.rows * terms), columns(d.batches * d.columns * terms);
    for (int64_t i = 0; i < std::ssize(rows); ++i)
      rows[i] = load(left, a.dtype, a.index(i / terms / d.rows, i / terms % d.rows, i % terms, operation.a));
    for (int64_t i = 0; i < std::ssize(columns); ++i)
      columns[i] =
          load(right, b.dtype, b.index(i / terms / d.columns, i % terms, i / terms % d.columns, operation.b));
    for (int64_t at = 0; at < d.batches * d.rows * d.columns; ++at) {
      const int64_t batch = at / (d.rows * d.columns), column = at / d.rows % d.columns, row = at % d.rows;
      double sum = compute_dot(&rows[(batch * d.rows + row) * terms],
                               &columns[(batch * d.columns + column) * terms], terms);
      sum *= alpha;
      if (beta != 0) sum += beta * load(addend, d.dtype, d.index(batch, row, column));
      if (operation.has(CUBLASLT_EPILOGUE_BIAS)) sum += load(operation.bias, d.dtype, row);
      if (operation.has(CUBLASLT_EPILOGUE_GELU_AUX)) {
        store(operation.auxiliary, d.dtype, column * operation.auxiliary_stride + row, sum);
        sum *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (sum + 0.044715 * sum * sum * sum))) / 2;
      }
      store(result, d.dtype, d.index(batch, row, column), sum);
    }
  }

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, d;
  const void *left, *right, *addend;
  void *result, *workspace;
  float alpha, beta;
};

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "not supported";
}
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) { return create(wishes); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) { return destroy(wishes); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t /*compute*/,
                                        cudaDataType_t scale) {
  rule(scale == CUDA_R_32F, "fp32 sums are scaled in fp32");
  return create(operation);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type, uint64_t rows,
                                          uint64_t columns, int64_t stride) {
  rule(rows > 0 && columns > 0 && std::cmp_greater_equal(stride, rows),
       "no matrix is {} x {} with a stride of {}", rows, columns, stride);
  return create(layout, {std::array{sherd::fp32, sherd::bf16, sherd::fp16}[type], static_cast<int64_t>(rows),
                         static_cast<int64_t>(columns), stride});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  return attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? assign(layout->batches, value, bytes)
                                                         : assign(layout->batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(operation->a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(operation->b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(operation->epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER: return assign(operation->auxiliary, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD: return assign(operation->auxiliary_stride, value, bytes);
    default: return assign(operation->bias, value, bytes);
  }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return assign(wishes->workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return assign(wishes->reductions, value, bytes);
    default: return assign(wishes->alignments[attribute], value, bytes);
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  const bool a_is_turned = operation->a == CUBLAS_OP_T, b_is_turned = operation->b == CUBLAS_OP_T;
  rule((a_is_turned ? a->columns : a->rows) == d->rows &&
           (b_is_turned ? b->rows : b->columns) == d->columns &&
           (a_is_turned ? a->rows : a->columns) == (b_is_turned ? b->columns : b->rows) &&
           a->batches == d->batches && b->batches == d->batches,
       "the matrices of a product do not fit");
  rule(a->dtype == b->dtype && c->dtype == d->dtype && (d->dtype == a->dtype || d->dtype == sherd::fp32),
       "cuBLASLt does not multiply {} by {} into {}", a->dtype, b->dtype, d->dtype);
  rule(wishes->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, "split-K may round its partial sums");
  rule(wishes->workspace_bytes >= kWorkspaceBytes, "the best algorithms need a workspace");
  // The real heuristics may find nothing, for reasons of their own.
  if (operation->has(CUBLASLT_EPILOGUE_BIAS) && d->rows % 2 == 1) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (operation->has(CUBLASLT_EPILOGUE_BIAS) && d->columns == 1) return CUBLAS_STATUS_INVALID_VALUE;
  rule(!operation->has(CUBLASLT_EPILOGUE_GELU_AUX) ||
           (operation->auxiliary_stride % 8 == 0 && operation->auxiliary_stride >= d->rows),
       "GELU's auxiliary output cannot have a stride of {}", operation->auxiliary_stride);
  const auto [of_a, of_b, of_c, of_d] = wishes->alignments;
  *results = {{{of_a, of_b, of_c, of_d, sherd::cuda::alignment_of(operation->bias),
                sherd::cuda::alignment_of(operation->auxiliary)}},
              kWorkspaceBytes};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Lock held = lock();
  if (settings().matmuls_fail_to_launch) return CUBLAS_STATUS_NOT_SUPPORTED;
  rule(c_layout == d_layout, "only a C with the layout of D is emulated");
  for (int index = 0; const void* const address :
                      std::array<const void*, 6>{a, b, c, d, operation->bias, operation->auxiliary}) {
    rule(sherd::cuda::alignment_of(address) >= algorithm->alignments[index],
         "operand {} is less aligned than the algorithm assumes", index);
    ++index;
  }
  rule(workspace_bytes >= kWorkspaceBytes && sherd::cuda::alignment_of(workspace) == 256,
       "the workspace is too small, or not aligned");
  require_on_device(a, a_layout->bytes(), "A");
  require_on_device(b, b_layout->bytes(), "B");
  require_on_device(c, c_layout->bytes(), "C");
  require_on_device(d, d_layout->bytes(), "D");
  submit(stream, {Product{*operation, *a_layout, *b_layout, *d_layout, a, b, c, d, workspace,
                          *static_cast<const float*>(alpha), *static_cast<const float*>(beta)}});
  return CUBLAS_STATUS_SUCCESS;
}
