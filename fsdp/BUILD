load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "fsdp",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    implementation_deps = ["@env//:crc32c"],
    visibility = ["//:fsdp_users"],
    deps = [
        "//autograd",
        "//kernels",
        "//runtime",
    ],
)
