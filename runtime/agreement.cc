#include "runtime/agreement.h"

#include <sstream>

#include "runtime/gather_text.h"
#include "runtime/random.h"
#include "runtime/rank_lists.h"

namespace sherd {

void require_agreement(Communicator& communicator, std::string_view subject,
                       const std::map<std::string, std::string>& values) {
  std::string packed;
  for (const auto& [name, value] : values) packed += fmt::format("{}{}{}{}", name, '\0', value, '\0');
  const uint64_t hash = derive_key(0, packed);
  if (std::ranges::count(communicator.gather_values(subject, std::vector{hash}), hash) == communicator.size())
    return;

  std::map<std::string, std::vector<std::string>> by_name;
  for (int rank = 0; const std::string& text : gather_text(communicator, subject, packed)) {
    std::istringstream fields(text);
    for (std::string name, value; std::getline(fields, name, '\0') && std::getline(fields, value, '\0');) {
      std::vector<std::string>& row = by_name.try_emplace(name, communicator.size(), "not set").first->second;
      if (!value.empty()) row[rank] = value;
    }
    ++rank;
  }
  std::string differences;
  for (auto& [name, row] : by_name) {
    if (std::ranges::count(row, row.front()) == communicator.size()) continue;
    for (std::string& value : row) value = fmt::format("{:.200}", value);
    differences += fmt::format("\n  {:.200}{}", name, table_by_rank(row, 4));
  }
  fail<InputError>("the ranks have different {}:{}", subject, differences);
}

}  // namespace sherd
