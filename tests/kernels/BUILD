load("//tools/build:test.bzl", "sherd_test")

sherd_test(
    name = "kernels_test",
    emulated = "~gemm*",
    deps = [
        "//kernels",
        "//kernels:cpu_headers",
    ],
)
