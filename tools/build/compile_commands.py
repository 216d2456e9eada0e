"""compile_commands.py CUDA_FOLDER FILE...: writes compile_commands.json, for clang-tidy and for editors."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

PREFIX = os.environ["CONDA_PREFIX"]
TRIPLE = f"{platform.machine()}-conda-linux-gnu"
GCC_HEADERS = subprocess.check_output([f"{TRIPLE}-g++", "-print-file-name=include"], text=True).strip()
COMMON = [
    *("clang-22", "-xc++", "-std=c++20", "-I.", "-fopenmp", f"-isystem{PREFIX}/include", f"-idirafter{GCC_HEADERS}"),
    *(f"--target={TRIPLE}", f"--gcc-toolchain={PREFIX}", f"--sysroot={PREFIX}/{TRIPLE}/sysroot"),
    "-isystembazel-bin",  # generated headers
    "-DHWY_COMPILE_ONLY_STATIC",  # one instruction set is enough to read a kernel
    "-D__malloc__(...)=",  # GCC's omp.h has attributes that Clang does not know
]


def arguments_for(file: str, cuda: str) -> list[str]:
    if file.endswith(("/cudnn_frontend.cc", "/cudnn_graphs_test.cc")):
        more = [f"-isystem{cuda}/include", f"-isystem{cuda}/frontend/include", "-DCUDNN_FRONTEND_SKIP_JSON_LIB"]
    else:
        more = ["-isystemtests/emulator/include"]
    if mpi := os.environ.get("SHERD_MPI_HOME"):
        more.append(f"-isystem{mpi}/include")
    return [*COMMON, *more, file]


commands = [
    {"directory": os.getcwd(), "file": file, "arguments": arguments_for(file, sys.argv[1])} for file in sys.argv[2:]
]
Path("compile_commands.json").write_text(json.dumps(commands, indent=1))
