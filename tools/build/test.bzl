"""The one kind of test target."""

load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

def sherd_test(name, deps, srcs = None, emulated = None, linkopts = [], **kwargs):
    """A Catch2 binary, which under --config=cuda uses a GPU if there is one.

    Args:
      name: The target.
      deps: What it tests.
      srcs: By default, the package's *_test.cc and headers.
      emulated: If set, `<name>_emulated` runs the test cases that this Catch2 filter picks, on emulated GPUs.
      linkopts: For the binaries.
      **kwargs: Passed to cc_test.
    """
    cc_library(
        name = name + "_cases",
        testonly = True,
        srcs = srcs or native.glob(["*_test.cc", "*.h"], allow_empty = True),
        copts = ["-O1"],  # test code takes longer to optimise than to run
        linkopts = linkopts,
        visibility = ["//tests:__subpackages__"],
        deps = deps + ["//tests/support", "@env//:catch2"],
        alwayslink = True,
    )
    cc_test(name = name, timeout = "long", deps = [name + "_cases", "//:back_ends"], **kwargs)
    if emulated:
        cc_test(name = name + "_emulated", timeout = "long", args = [repr(emulated)], deps = [name + "_cases", "//tests/emulator"], **kwargs)
