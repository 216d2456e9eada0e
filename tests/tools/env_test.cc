#include "tests/tools/cli.h"

namespace sherd::test {
namespace {

/// A checkout with only tools/env, and a conda client that installs one program, `tool`. Halfway through, it
/// runs the shell command in $MEANWHILE.
class Checkout {
 public:
  Checkout() {
    write_program("tools/env", read_file("tools/env"));
    write_program("client/micromamba", R"(#!/bin/sh -e
while [ "$1" != --prefix ]; do shift; done
echo "$2" >>installations
mkdir "$2" "$2/bin"
eval "$MEANWHILE"
printf '#!/bin/sh\necho installed' >"$2/bin/tool"
chmod +x "$2/bin/tool")");
    folder.write("environment.yml", "dependencies:\n  - openmpi\n  - tool\n");
  }

  Finished run(const std::string& script) const {
    return run_process({"env", "-i", "-C", folder.path(), "SHERD_CACHE=cache",
                        "PATH=" + (folder / "client").string() + ":/usr/bin:/bin", "bash", "-c", script});
  }
  int64_t installations() const { return std::ranges::count(read_file(folder / "installations"), '\n'); }
  void write_program(const Path& name, std::string_view text) const {
    std::filesystem::permissions(folder.write(name, text), std::filesystem::perms::owner_all);
  }

  TempFolder folder;
};

TEST_CASE("tools/env starts again after an installation that failed or was killed") {
  const Checkout checkout;
  CHECK(checkout.run("MEANWHILE='exit 3' tools/env true").status == 3);
  CHECK(checkout.run("MEANWHILE='kill -KILL 0' setsid --wait tools/env true; echo $?").out == "137\n");
  CHECK(checkout.run("tools/env tool && tools/env env -C / tool").out == "installed\ninstalled\n");
  CHECK(checkout.installations() == 3);
}

TEST_CASE("tools/env installs once for two commands at once, and anew for other pins") {
  const Checkout checkout;
  CHECK(checkout.run("export MEANWHILE='sleep 0.2'; tools/env tool & tools/env tool; wait").out ==
        "installed\ninstalled\n");
  CHECK(checkout.installations() == 1);
  checkout.run("echo '  - another' >>environment.yml && tools/env tool");
  CHECK(checkout.installations() == 2);
}

TEST_CASE("with no conda client, tools/env gives its packages to rattler") {
  const Checkout checkout;
  checkout.write_program("python/python3", R"(#!/bin/sh -e
case "$*" in
  *--version) ;;
  *install\ *py-rattler*) mkdir "$6" ;;
  *) test -d "$PYTHONPATH" && mkdir "$2" && shift 2 && echo "$@" >installations ;;
esac)");
  const Finished run = checkout.run(
      "mkdir bin && ln -s $(type -P bash dirname realpath sha256sum cut mkdir flock rm awk touch) bin && "
      "PATH=$PWD/python:$PWD/bin tools/env bash -c 'echo ran'");
  CHECK(run.out == "ran\n");
  CHECK(read_file(checkout.folder / "installations") == "openmpi tool\n");
}

TEST_CASE("tools/env takes a cluster's own MPI in place of the pinned one") {
  const Checkout checkout;
  const std::string script = "SHERD_MPI_HOME=mpi tools/env sh -c 'cat cache/*.yml; echo $PATH'";
  check_contains(checkout.run(script).err, {"SHERD_MPI_HOME", "no include/mpi.h"});
  checkout.folder.write("mpi/include/mpi.h", "");
  check_contains(checkout.run(script).out, {"dependencies:\n  - tool\n", "/mpi/bin:"});
}

}  // namespace
}  // namespace sherd::test
