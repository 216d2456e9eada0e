load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "runtime",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = [
        "@env//:mpi",
        "@env//:openmp",
        "@env//:xxhash",
    ],
    linkopts = ["-pthread"],
    visibility = ["//:runtime_users"],
    deps = [
        "@env//:fmt",
        "@env//:json",
    ],
)
