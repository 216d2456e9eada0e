#include <cmath>
#include <cstring>

#include "fsdp/optimizer.h"

namespace sherd {
namespace {

template <class Room, class Fields>
Room packed(const Fields& fields) {
  static_assert(sizeof(Fields) <= sizeof(Room));
  Room room{};
  std::memcpy(room.data(), &fields, sizeof fields);
  return room;
}

}  // namespace

AdamW::AdamW(Fsdp& fsdp, const AdamWOptions& options)
    : Optimizer(fsdp, {options.lr, options.weight_decay, options.clip_norm, options.norm_type, options.groups,
                       2, fmt::format("AdamW {} {} {}", options.beta1, options.beta2, options.epsilon)}),
      beta1_(options.beta1),
      beta2_(options.beta2),
      epsilon_(options.epsilon) {
  require(beta1_ >= 0 && beta1_ < 1 && beta2_ >= 0 && beta2_ < 1 && epsilon_ > 0,
          "AdamW needs betas from 0 to below 1 and a positive epsilon, not {}, {} and {}", beta1_, beta2_,
          epsilon_);
}

Optimizer::Scalars AdamW::scalars_for(const Rates& rates) const {
  const auto count = static_cast<double>(rates.count);
  return packed<Scalars>(kernels::AdamWScalars{
      .retention = static_cast<float>(1 - rates.lr * rates.weight_decay),
      .mean_gain = static_cast<float>(1 - beta1_),
      .variance_gain = static_cast<float>(1 - beta2_),
      .step_size = static_cast<float>(rates.lr / (1 - std::pow(beta1_, count))),
      .deviation_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2_, count))),
      .epsilon = static_cast<float>(epsilon_)});
}

void AdamW::apply(const kernels::UpdateOperands& operands, const std::vector<Tensor>& state) const {
  kernels::enqueue(kernels::AdamWUpdate{operands, state[0], state[1]});
}

Sgd::Sgd(Fsdp& fsdp, const SgdOptions& options)
    : Optimizer(fsdp, {options.lr, options.weight_decay, options.clip_norm, options.norm_type, options.groups,
                       options.momentum > 0 ? 1 : 0, fmt::format("SGD {}", options.momentum)}),
      momentum_(options.momentum) {
  require(momentum_ >= 0 && momentum_ <= 1, "SGD needs a momentum from 0 to 1, not {}", momentum_);
}

Optimizer::Scalars Sgd::scalars_for(const Rates& rates) const {
  return packed<Scalars>(kernels::SgdScalars{static_cast<float>(rates.lr), static_cast<float>(momentum_),
                                             static_cast<float>(rates.weight_decay)});
}

void Sgd::apply(const kernels::UpdateOperands& operands, const std::vector<Tensor>& state) const {
  kernels::enqueue(kernels::SgdUpdate{operands, state.empty() ? Tensor() : state[0]});
}

}  // namespace sherd
