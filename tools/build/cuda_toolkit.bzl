"""@cuda: the machine's CUDA toolkit, with whatever it lacks installed beside the environment."""

# conda-forge package: a header that shows that a toolkit has it.
_PARTS = {
    "cuda-nvcc": "crt/host_config.h",
    "cuda-cudart-dev": "cuda_runtime.h",
    "cuda-nvtx-dev": "nvtx3",
    "libcublas-dev": "cublasLt.h",
    "libcudnn-dev=9.20": "cudnn.h",
    "nccl=2.29": "nccl.h",
}
_OLDEST_MAJOR = 13
_FRONTEND = "nvidia-cudnn-frontend==1.18.0"

_BUILD = """
cc_library(
    name = "cuda",
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)

cc_library(
    name = "cudnn_frontend",
    hdrs = glob(["frontend/include/**"]),
    defines = ["CUDNN_FRONTEND_SKIP_JSON_LIB"],
    includes = ["frontend/include"],
    visibility = ["//visibility:public"],
    deps = [":cuda"],
)

exports_files(["nvcc"])
"""

def _run(ctx, *command):
    result = ctx.execute(list(command), timeout = 3600)
    if result.return_code != 0:
        fail("{} failed:\n{}{}".format(command[0], result.stdout, result.stderr))
    return result.stdout.strip()

def _own_toolkit(ctx):
    """The folder of the toolkit that is on the machine, if it is new enough."""
    home = ctx.getenv("CUDA_HOME")
    nvcc = ctx.path(home + "/bin/nvcc") if home else ctx.which("nvcc")
    if home and not nvcc.exists:
        fail("CUDA_HOME is {}, which has no bin/nvcc".format(home))
    if not nvcc:
        return None
    major = int(_run(ctx, nvcc, "--version").split("release ")[1].split(".")[0])
    if home and major < _OLDEST_MAJOR:
        fail("CUDA_HOME has CUDA {}, and sherd needs {}. Unset it to have one installed".format(major, _OLDEST_MAJOR))
    return nvcc.realpath.dirname.dirname if major >= _OLDEST_MAJOR else None

def _folders(ctx, root, names):
    below = [root.get_child("targets", ctx.os.arch.replace("amd64", "x86_64").replace("aarch64", "sbsa") + "-linux"), root]
    return [path for path in [folder.get_child(name) for folder in below for name in names] if path.exists]

def _cuda_toolkit_impl(ctx):
    own = _own_toolkit(ctx)
    roots = [own] if own else []
    missing = [
        package
        for package, header in _PARTS.items()
        if not own or not any([folder.get_child(header).exists for folder in _folders(ctx, own, ["include"])])
    ]
    if missing:
        ctx.report_progress("Installing " + ", ".join(missing))
        install = ctx.path(Label("//tools:env"))
        roots.append(ctx.path(_run(ctx, install, "--extra", "cuda-version={}.0".format(_OLDEST_MAJOR), *missing)))

    linked = {}
    for root in roots:
        for folder in _folders(ctx, root, ["include"]):
            for entry in folder.readdir():
                # A conda environment also has the headers of its other packages.
                is_cuda = "targets" in str(folder) or root == own or entry.basename.startswith(("cudnn", "nccl"))
                if is_cuda and entry.basename not in linked and entry.basename != "cccl":
                    linked[entry.basename] = True
                    ctx.symlink(entry, "include/" + entry.basename)

    _run(ctx, Label("//tools:env"), "pip", "install", "--quiet", "--no-deps", "--target", "frontend", _FRONTEND)
    compiler = ctx.getenv("CC", "gcc")
    ctx.file("nvcc", '#!/bin/sh\nPATH=/usr/bin:/bin exec "{}" -ccbin "{}" "$@"\n'.format(
        roots[0].get_child("bin", "nvcc"),
        compiler.removesuffix("gcc") + "g++" if compiler.endswith("gcc") else compiler,
    ))
    libraries = [folder for root in roots for folder in _folders(ctx, root, ["lib64", "lib"])]
    ctx.file("BUILD", _BUILD.format(
        linkopts = [flag.format(folder) for folder in libraries for flag in ["-L{}", "-Wl,-rpath,{}"]] +
                   ["-lcudart", "-lcublasLt", "-lcudnn", "-lnccl", "-ldl"],
    ))

cuda_toolkit = repository_rule(implementation = _cuda_toolkit_impl)
