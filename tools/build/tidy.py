"""Runs clang-tidy on each file of compile_commands.json, unless the very same code has passed before."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

PASSED = Path(os.environ["SHERD_CACHE"], "tidy")
SETTINGS = Path(".clang-tidy").read_bytes() + Path("environment.yml").read_bytes()
# Parsing these once, and not for each file, saves a third of the time.
COMMON_HEADERS = "algorithm chrono cmath filesystem fmt/format.h functional future map memory ranges span vector"


def precompile(arguments: list[str], output: Path) -> None:
    source = output.with_suffix(".h")
    source.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS.split()))
    flags = ["-xc++-header", "-fpch-instantiate-templates", str(source), "-o", str(output)]
    subprocess.run([*arguments[:-1], *flags], check=True)


def passes(headers: Path, arguments: list[str]) -> bool:
    code = subprocess.run([*arguments, "-E", "-frewrite-includes"], capture_output=True, check=False).stdout
    mark = PASSED / hashlib.sha256(SETTINGS + repr(arguments).encode() + code).hexdigest()
    if mark.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p=.", "--extra-arg=-include-pch", f"--extra-arg={headers}", arguments[-1]]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode != 0:
        sys.stderr.buffer.write(result.stdout + result.stderr)
        return False
    mark.touch()
    return True


PASSED.mkdir(exist_ok=True)
commands = json.loads(Path("compile_commands.json").read_text())
with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    precompiled = Path(folder, "common.pch")
    precompile(commands[0]["arguments"], precompiled)
    results = list(pool.map(partial(passes, precompiled), [command["arguments"] for command in commands]))
sys.exit(0 if all(results) else 1)
