"""Compiles .cu files."""

_ARCHITECTURES = ["80", "89", "90", "100"]

_FLAGS = [
    "-std=c++20",
    "-O3",
    "--expt-relaxed-constexpr",
    "--Werror=all-warnings",
    "-Xptxas=--warn-on-spills,--warning-as-error",
    "-Xcompiler=-fPIC,-Wall,-Wextra,-Wno-missing-field-initializers,-Werror",
    "-Xfatbin=-compress-all",
]

def _nvcc_objects_impl(ctx):
    architectures = ctx.var.get("cuda_arch", ",".join(_ARCHITECTURES)).split(",")
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    objects = []
    for source in ctx.files.srcs:
        objects.append(ctx.actions.declare_file(source.basename + ".pic.o"))
        arguments = ctx.actions.args().add_all(_FLAGS)
        arguments.add_all(["-gencode=arch=compute_{0},code=sm_{0}".format(each) for each in architectures])
        arguments.add("-gencode=arch=compute_{0},code=compute_{0}".format(architectures[-1]))  # for later GPUs
        arguments.add_all(context.quote_includes, before_each = "-I")
        arguments.add_all(context.system_includes, before_each = "-isystem")
        ctx.actions.run(
            executable = ctx.file._nvcc,
            arguments = [arguments.add("-c", source).add("-o", objects[-1])],
            inputs = depset([source], transitive = [context.headers]),
            outputs = objects[-1:],
            mnemonic = "Nvcc",
            progress_message = "Compiling " + source.short_path,
        )
    return [DefaultInfo(files = depset(objects))]

nvcc_objects = rule(
    doc = "Object files for a cc_library's srcs. --define=cuda_arch=90 builds for just that GPU.",
    implementation = _nvcc_objects_impl,
    attrs = {
        "srcs": attr.label_list(allow_files = [".cu"]),
        "deps": attr.label_list(providers = [CcInfo]),
        "_nvcc": attr.label(default = "@cuda//:nvcc", allow_single_file = True),
    },
)
