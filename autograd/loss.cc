#include "autograd/loss.h"

#include <algorithm>

#include "kernels/algebra.h"

namespace sherd {
namespace {

double read(const Tensor& scalar) { return kernels::to_floats(scalar).front(); }
double ratio(double sum, double weight) { return weight == 0 ? 0 : sum / weight; }

}  // namespace

double LossValue::local_mean() const { return ratio(read(sum), read(weight)); }

double LossValue::global_mean() const {
  const std::vector<double> totals =
      Rank::current().communicator().sum_values("a loss", {read(sum), read(weight)});
  return ratio(totals[0], totals[1]);
}

Loss::Loss(const Variable& sum, double weight) : Loss(Term{sum, kernels::full({}, weight)}) {
  require(weight >= 0, "a loss cannot have the weight {}", weight);
}

Loss::Loss(Term term) : terms_{std::move(term)} {
  const Variable& sum = terms_.front().sum;
  require(sum && sum.shape().numel() == 1, "a loss must be one number, not a tensor of shape {}",
          sum.shape());
  require(!sum.parameter(), "a loss must be the result of an op, not a parameter itself");
}

LossValue Loss::value() const {
  require(std::ranges::none_of(terms_, &Term::is_deferred),
          "this loss is computed together with its gradients: take its value from backward(), or make it "
          "under NoGrad");
  return on_common_weight().total();
}

Loss operator+(Loss a, const Loss& b) {
  a.terms_.insert(a.terms_.end(), b.terms_.begin(), b.terms_.end());
  return a;
}

Loss operator*(Loss loss, double factor) {
  for (Loss::Term& term : loss.terms_) term.scale *= factor;
  return loss;
}

Loss Loss::on_common_weight() const {
  if (terms_.size() == 1) return *this;
  std::vector<double> weights(terms_.size());
  std::ranges::transform(terms_, weights.begin(), read, &Term::weight);
  weights = Rank::current().communicator().sum_values("the weights of a loss's terms", weights);

  const auto common = std::ranges::find_if(weights, [](double weight) { return weight > 0; });
  if (common == weights.end()) return *this;
  Loss result = *this;
  result.terms_.front().weight = terms_[common - weights.begin()].weight;
  for (size_t i = 0; i < terms_.size(); ++i) result.terms_[i].scale *= ratio(*common, weights[i]);
  return result;
}

LossValue Loss::total() const {
  Tensor sum;
  for (const Term& term : terms_) {
    const Tensor scaled = kernels::multiply(kernels::dense(term.sum.tensor(), fp32).view({}), term.scale);
    sum = sum ? kernels::add(sum, scaled) : scaled;
  }
  return {sum, terms_.front().weight};
}

}  // namespace sherd
