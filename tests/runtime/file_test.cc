#include "tests/support/testing.h"

namespace sherd::test {
namespace {

TEST_CASE("making a folder tells whether it is new, and a failure is a wrong input") {
  const TempFolder folder;
  CHECK(make_folder(folder / "a/b"));
  CHECK_FALSE(make_folder(folder / "a/b"));
  check_contains(error_of([&] { make_folder(folder.write("file", "") / "c"); }),
                 {"input: cannot create the folder", "file/c: Not a directory"});
}

TEST_CASE("a file that was removed or replaced since it was opened cannot be locked") {
  const TempFolder folder;
  OutputFile late(folder / "lock");
  std::filesystem::remove(folder / "lock");
  CHECK_FALSE(late.try_lock());
  OutputFile holder(folder / "lock");
  CHECK(holder.try_lock());
  CHECK_FALSE(late.try_lock());
  CHECK_FALSE(OutputFile::reopen(folder / "lock").try_lock());
}

}  // namespace
}  // namespace sherd::test
