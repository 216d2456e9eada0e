#include "runtime/launch.h"
#include "tools/cli/command_line.h"

int main(int argc, char** argv) {
  int status = 0;
  const int failure = sherd::run_program([&] { status = sherd::Subcommand::run({argv + 1, argv + argc}); });
  return failure != 0 ? failure : status;
}
