#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "runtime/error.h"
#include "runtime/launch.h"
#include "tools/cli/options_file.h"
#include "tools/cli/suggestion.h"
#include "tools/cli/version.h"

namespace sherd {
namespace {

constinit const Subcommand* last_defined = nullptr;

std::vector<std::string> words_of(const CLI::App& app) {
  std::vector<std::string> words;
  for (const CLI::Option* option : app.get_options()) words.push_back("--" + option->get_lnames().front());
  for (const CLI::App* command : app.get_subcommands({})) words.push_back(command->get_name());
  return words;
}

/// CLI11 would read "[a,b]" as a list, and give "--flag=" the next word. Such words get this ending, which no
/// argument can hold, until their values are checked.
constexpr char kSeal = '\0';

std::string sealed(std::string word) {
  if (word.ends_with(']') || (word.starts_with("--") && word.ends_with('='))) word += kSeal;
  return word;
}

CLI::Validator validator_for(const Check& check) {
  const auto unseal_and_check = [fault = check.fault](std::string& value) {
    std::erase(value, kSeal);
    return fault(value);
  };
  return {unseal_and_check, check.description};
}

void parse_words(CLI::App& app, std::span<const char* const> words) {
  std::vector<std::string> last_first(words.size());
  std::ranges::transform(words, last_first.rbegin(), sealed);
  try {
    app.parse(std::move(last_first));
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    if (is_lead_process()) fmt::print("{}", text.str());
    flush_output();
    throw Exit(0);
  } catch (const CLI::Error& error) {
    const std::vector<std::string> unknown = app.remaining();
    const std::string suggestion =
        unknown.empty() ? ""
                        : suggestion_for(unknown.front().substr(0, unknown.front().find('=')), words_of(app));
    fail<InputError>("{}{} (see {} --help)", error.what(), suggestion, app.get_name());
  }
}

}  // namespace

void flush_output() {
  if (std::fflush(stdout) != 0) fail("cannot write the output: {}", std::generic_category().message(errno));
}

struct CommandLine::Declared {
  CLI::Option* option;
  OptionBinding binding;
  bool is_from_file = false;

  std::string name() const { return option->get_lnames().front(); }
  bool is_given() const { return is_from_file || option->count() > 0; }
};

void Flag::require() const { option_->required(); }
void Flag::exclude(Flag other) const { option_->excludes(other.option_); }

Flag FlagList::add_option(const std::string& name, Target target, const Check& check,
                          const std::string& help) const {
  CLI::Option* const option =
      std::visit([&](auto* value) { return line_.app_->add_option(name, *value, help); }, target);
  option->group(heading_)->transform(validator_for(check));
  line_.flags_.push_back({option, {target, check}});
  // As in most programs, a later flag overrides an earlier one, so that scripts can append their own.
  return Flag(option->get_allow_extra_args() ? option : option->take_last());
}

Flag FlagList::add(const std::string& name, bool& value, const std::string& help) const {
  CLI::Option* const option = line_.app_->add_flag(name, value, help)->group(heading_);
  line_.flags_.push_back({option, {.target = &value, .is_negated = name.starts_with('!')}});
  return Flag(option);
}

CommandLine::CommandLine() : app_(std::make_unique<CLI::App>()) {}

CommandLine::CommandLine(const Subcommand& command, std::span<const char* const> words)
    : app_(std::make_unique<CLI::App>(command.summary_, std::string("sherd ") + command.name_)),
      words_(words) {
  app_->footer(std::string("Examples:\n") + command.examples_);
  app_->get_formatter()->enable_footer_formatting(false);
  app_->get_formatter()->enable_default_flag_values(false);
}

CommandLine::~CommandLine() = default;

FlagList CommandLine::group(std::string heading) { return {*this, std::move(heading)}; }

void CommandLine::parse() { parse_words(*app_, words_); }

void CommandLine::read_options(const Path& file, const std::function<bool(const Setting&)>& wanted) {
  std::set<const CLI::Option*> given;
  for (const Declared& flag : flags_) {
    if (flag.is_given()) given.insert(flag.option);
  }
  std::set<const CLI::Option*> seen;
  for (const FileOption& option : read_options_file(file)) {
    const auto flag = std::ranges::find(flags_, option.name, &Declared::name);
    require<InputError>(flag != flags_.end() && option.name != "config", "{} is not an option of {}",
                        option.place, app_->get_name());
    require<InputError>(seen.insert(flag->option).second, "{} is there twice", option.place);
    bool is_overridden = given.contains(flag->option);
    for (const CLI::Option* rival : flag->option->get_excludes()) {
      require<InputError>(!seen.contains(rival), "{} excludes {}", option.place, rival->get_lnames().front());
      is_overridden |= given.contains(rival);
    }
    if (is_overridden || !wanted({option.name, flag->option->get_group()})) continue;
    flag->binding.assign(option);
    flag->is_from_file = true;
  }
}

std::vector<Setting> CommandLine::settings() const {
  std::vector<Setting> all;
  all.reserve(flags_.size());
  for (const Declared& flag : flags_)
    all.push_back({flag.name(), flag.option->get_group(), flag.binding.toml()});
  return all;
}

Subcommand::Subcommand(const char* name, const char* summary, const char* examples,
                       void (*body)(CommandLine&)) noexcept
    : name_(name),
      summary_(summary),
      examples_(examples),
      body_(body),
      next_(std::exchange(last_defined, this)) {}

int Subcommand::run(std::span<const char* const> arguments) try {
  std::map<std::string, const Subcommand*> commands;
  for (const Subcommand* command = last_defined; command != nullptr; command = command->next_) {
    commands[command->name_] = command;
  }
  if (!arguments.empty() && commands.contains(arguments.front())) {
    const Subcommand& command = *commands[arguments.front()];
    CommandLine line(command, arguments.subspan(1));
    command.body_(line);
    flush_output();
    return 0;
  }
  CLI::App app("Fully sharded training. For several ranks, run it under mpirun.", "sherd");
  for (const auto& [name, command] : commands) app.add_subcommand(name, command->summary_);
  app.set_version_flag("--version", describe_version, "Print the versions of sherd and its libraries");
  parse_words(app, arguments.first(std::min<size_t>(arguments.size(), 1)));
  fail<InputError>("no command was given: try sherd train, or sherd --help");
} catch (const Exit& exit) {
  return exit.status;
}

}  // namespace sherd
