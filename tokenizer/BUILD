load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "tokenizer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-ftree-vectorize"],
    implementation_deps = [
        "@env//:pcre2",
        "@env//:utf8proc",
    ],
    visibility = ["//:tokenizer_users"],
    deps = ["//runtime"],
)
