#include "autograd/schedule.h"

#include <map>

#include "autograd/call.h"
#include "autograd/ops/activations.h"
#include "kernels/algebra.h"
#include "tests/support/testing.h"

namespace sherd::test {
namespace {

/// Logs its backward calls by its name, and its prefetches in brackets. The one named r is resident.
struct LoggingUnit : Unit {
  LoggingUnit(char letter, std::string& text) : name(letter), log(text) {}

  void begin_call(Phase phase) override {
    if (phase == Phase::backward) log += name;
  }
  void end_call(Phase /*phase*/) override {}
  void expect_pass() override {}
  void prefetch() override { log += fmt::format("({})", name); }
  Tensor weights(const Parameter& /*parameter*/) override { fail("it has no weights"); }
  kernels::Destination gradient(const Parameter& /*parameter*/) override { fail("it has no weights"); }
  DType dtype() const override { return fp32; }
  bool is_trainable() const override { return false; }
  bool is_resident() const override {
    ++looks;
    return name == 'r';
  }
  uint64_t version() const override { return 0; }
  const Parameter& dummy() const override { return absent; }

  char name;
  std::string& log;
  Parameter absent;
  mutable int looks = 0;
};

/// Goes forward through the units that the letters name, and then back. Returns the log, and how often r was
/// looked at.
std::pair<std::string, int> go_through(const std::string& names) {
  Rank rank;
  std::string log;
  std::map<char, std::shared_ptr<LoggingUnit>> units;
  for (const char name : {'a', 'b', 'c', 'r'}) units[name] = std::make_shared<LoggingUnit>(name, log);
  Variable x = Variable::leaf(kernels::zeros({1}));
  for (const char name : names) {
    const CallGuard guard(units[name]);
    x = relu(x);
  }
  Schedule({x.node().get()}, false).run([](Node& /*node*/) {});
  return {log, units['r']->looks};
}

TEST_CASE("backward prefetches the next other unit that is not resident") {
  CHECK(go_through("abarcc").first == "c(a)c(a)r(a)a(b)b(a)a");
}

TEST_CASE("the search for what to prefetch does not go over the same calls again") {
  CHECK(go_through(std::string(100, 'r') + std::string(100, 'a')).second <= 200);
}

}  // namespace
}  // namespace sherd::test
