load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_test")
load("//tests/emulator:defs.bzl", "emulated_kernels")

package(default_testonly = True)

cc_binary(
    name = "emulated_sherd",
    deps = [
        "//tests/emulator",
        "//tools:cli",
    ],
)

genrule(
    name = "one_task_too_many",
    srcs = ["//kernels/cuda:rope.cu"],
    outs = ["rope.cu"],
    cmd = "sed 's/(queue, task_count,/(queue, task_count + 1,/' $< >$@",
)

genrule(
    name = "one_barrier_too_few",
    srcs = [
        "//kernels/cuda:tiled_attention.cu",
        "//kernels/cuda:tiles.cuh",
    ],
    outs = ["tiled_attention.cu"],
    cmd = "sed '/pragma once/d; /all have read the last tiles/d' $(location //kernels/cuda:tiles.cuh) >$@ && " +
          "sed '/tiles.cuh/d' $(location //kernels/cuda:tiled_attention.cu) >>$@",
)

emulated_kernels(
    name = "faults",
    srcs = [
        ":one_barrier_too_few",
        ":one_task_too_many",
    ],
    deps = ["//tests/emulator:headers"],
)

# The op tests on kernels with planted faults, which the linker meets before the sound ones.
cc_binary(
    name = "faulty_op_tests",
    linkopts = ["-Wl,--allow-multiple-definition"],
    deps = [
        ":faults",
        "//tests/autograd:autograd_test_cases",
        "//tests/emulator",
    ],
)

cc_test(
    name = "cuda_test",
    timeout = "long",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["cudnn_graphs_test.cc"],
    ),
    copts = [
        "-O1",
        "-Wno-unknown-pragmas",
    ],
    data = [
        ":emulated_sherd",
        ":faulty_op_tests",
    ],
    deps = [
        "//models",
        "//tests/emulator",
        "//tests/support",
        "//train",
    ],
)

cc_test(
    name = "cudnn_graphs_test",
    srcs = ["cudnn_graphs_test.cc"],
    copts = ["-O1"],
    linkopts = ["-Wl,--wrap=cudaGetDevice,--wrap=cudaGetDeviceProperties"],
    tags = ["cuda"],
    deps = [
        "//kernels/cuda",
        "//tests/support",
    ],
)
