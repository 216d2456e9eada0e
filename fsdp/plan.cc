#include "fsdp/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/launch.h"

namespace sherd {
namespace {

constexpr int64_t kMostBatchedElements = 1 << 16;

template <class T>
void append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

bool is_trainable(const UnitPlan& plan) {
  return std::ranges::any_of(plan.parameters, &Parameter::is_trainable, &NamedParameter::parameter);
}

class Planner {
 public:
  Planner(const Rank& rank, Module& root, const FsdpOptions& options)
      : rank_(rank), root_(root), options_(options) {
    for (const NamedParameter& named : root.named_parameters()) ++name_counts_[named.parameter];
    visit(root, "");
  }

  std::vector<UnitPlan> units;

 private:
  struct Members {
    std::vector<NamedParameter> parameters;
    std::vector<NamedBuffer> buffers;
  };

  /// Returns what no unit at or below `module` has taken.
  Members visit(Module& module, const std::string& path) {
    Members free;
    for (const auto& [name, parameter] : module.own_parameters())
      free.parameters.push_back({join_path(path, name), parameter});
    for (const auto& [name, buffer] : module.own_buffers())
      free.buffers.push_back({join_path(path, name), buffer});
    for (const Module::Child& child : module.children()) {
      const Members below = visit(*child.module, join_path(path, child.name));
      append(free.parameters, below.parameters);
      append(free.buffers, below.buffers);
    }

    const auto [own, shared_with_outside] = separate(free.parameters);
    WrapCandidate candidate{module, path, 0};
    for (const NamedParameter& named : own) candidate.elements += named.parameter.shape().numel();
    const bool is_fp32 = options_.fp32_units && options_.fp32_units(candidate);
    if (&module != &root_ && !is_fp32 && !(options_.wrap && options_.wrap(candidate))) return free;
    add({path.empty() ? "the root" : path, {&module}, own, free.buffers, options_for(candidate, is_fp32)});
    return {shared_with_outside};
  }

  /// The parameters that have all their names in the list, each once; and the names of the others.
  std::pair<std::vector<NamedParameter>, std::vector<NamedParameter>> separate(
      const std::vector<NamedParameter>& list) const {
    std::map<Parameter, int> names_here;
    for (const NamedParameter& named : list) ++names_here[named.parameter];
    std::vector<NamedParameter> whole, partial;
    for (const NamedParameter& named : list) {
      int& names = names_here[named.parameter];
      if (names == name_counts_.at(named.parameter)) {
        whole.push_back(named);
        names = 0;
      } else if (names > 0) {
        partial.push_back(named);
      }
    }
    return {whole, partial};
  }

  UnitOptions options_for(const WrapCandidate& candidate, bool is_fp32) const {
    UnitOptions unit{is_fp32 ? fp32 : options_.precision,
                     options_.sharding,
                     options_.group_size,
                     options_.flatten,
                     is_fp32 && candidate.elements <= kMostBatchedElements,
                     options_.offload};
    if (options_.customise) options_.customise(candidate.module, unit);
    for (const DType dtype : {unit.precision.compute, unit.precision.reduce, unit.precision.buffers}) {
      require(is_floating(dtype), "a precision must be a floating-point dtype, not {}", dtype);
    }
    if (unit.sharding == Sharding::none) unit.group_size = 1;
    if (unit.group_size == 0)
      unit.group_size = unit.sharding == Sharding::hybrid ? ranks_on_host(rank_) : rank_.world_size();
    require<InputError>(unit.group_size > 0 && rank_.world_size() % unit.group_size == 0,
                        "{} ranks cannot be sharded in groups of {}", rank_.world_size(), unit.group_size);
    return unit;
  }

  /// Names may hold dots, so those of different modules can spell one path. State is saved by path.
  void claim(const std::string& path) {
    require(paths_.insert(path).second, "a model cannot have two members with the path {}", path);
  }

  void add(UnitPlan plan) {
    if (plan.parameters.empty() && plan.buffers.empty()) return;
    for (const NamedParameter& named : plan.parameters) claim(named.name);
    for (const NamedBuffer& named : plan.buffers) claim(named.name);
    // A trainable batch would put the calls of frozen modules on the tape, and with them all that lies
    // before.
    const auto fits = [&](const UnitPlan& other) {
      return other.options == plan.options && is_trainable(other) == is_trainable(plan);
    };
    const auto batch = plan.options.batched ? std::ranges::find_if(units, fits) : units.end();
    if (batch == units.end()) {
      if (plan.options.batched) plan.name += " and its batch";
      units.push_back(std::move(plan));
      return;
    }
    append(batch->modules, plan.modules);
    append(batch->parameters, plan.parameters);
    append(batch->buffers, plan.buffers);
  }

  const Rank& rank_;
  const Module& root_;
  const FsdpOptions& options_;
  std::map<Parameter, int> name_counts_;
  std::set<std::string> paths_;
};

}  // namespace

std::vector<UnitPlan> plan_units(const Rank& rank, Module& root, const FsdpOptions& options) {
  return Planner(rank, root, options).units;
}

}  // namespace sherd
