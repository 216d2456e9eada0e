#include "autograd/module.h"

#include <algorithm>
#include <set>

namespace sherd {

void Module::for_each_module(const std::function<void(const std::string&, Module&)>& visit,
                             const std::string& path) {
  visit(path, *this);
  for (const Child& child : children_) child.module->for_each_module(visit, join_path(path, child.name));
}

std::vector<NamedParameter> Module::named_parameters() {
  std::vector<NamedParameter> all;
  for_each_module([&](const std::string& path, const Module& module) {
    for (const auto& [name, owned] : module.parameters_) all.push_back({join_path(path, name), owned});
  });
  return all;
}

std::vector<Parameter> Module::parameters() {
  std::vector<Parameter> distinct;
  std::set<Parameter> seen;
  for (const NamedParameter& named : named_parameters()) {
    if (seen.insert(named.parameter).second) distinct.push_back(named.parameter);
  }
  return distinct;
}

void Module::set_training(bool training) {
  for_each_module([&](const std::string& /*path*/, Module& module) { module.is_training_ = training; });
}

void Module::freeze() { std::ranges::for_each(parameters(), &Parameter::freeze); }

Parameter Module::parameter(const std::string& name, const Shape& shape, Initializer initializer) {
  return tie(name, Parameter(name, shape, std::move(initializer)));
}

Buffer Module::buffer(const std::string& name, const Shape& shape, Initializer initializer) {
  require_unused(name);
  buffers_.push_back({name, Buffer(name, shape, std::move(initializer))});
  return buffers_.back().buffer;
}

Parameter Module::tie(std::string name, const Parameter& other) {
  require_unused(name);
  require(static_cast<bool>(other), "{} cannot be tied to an absent parameter", name);
  parameters_.push_back({std::move(name), other});
  return other;
}

void Module::adopt(std::string name, std::unique_ptr<Module> child) {
  require_unused(name);
  children_.push_back({std::move(name), std::move(child)});
}

void Module::require_unused(const std::string& name) const {
  require(!name.empty(), "a module's members need names");
  require(std::ranges::count(children_, name, &Child::name) == 0 &&
              std::ranges::count(parameters_, name, &NamedParameter::name) == 0 &&
              std::ranges::count(buffers_, name, &NamedBuffer::name) == 0,
          "a module cannot have two members named {}", name);
}

void checkpoint(Module& module, RecomputeOptions options) { module.checkpoint_ = options; }

std::string join_path(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

}  // namespace sherd
