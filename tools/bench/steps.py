"""Times training steps of sherd and of PyTorch FSDP2 on the same jobs, in one run.

Run it inside tools/env, with a Python that has PyTorch and Transformers. docs/performance.md has the method.
"""

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from jobs import JOBS, Job

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
# Huge pages and a heap that is never trimmed, which make PyTorch faster but larger.
TUNED_HEAP = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736"


def measure(command: list[str], metrics: Path, job: Job, **environment: str) -> tuple[float, float]:
    """Samples per second in the median step after two, and MiB: reserved on a GPU, or in the largest process."""
    process = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {subprocess.list2cmdline(command)}")
    steps = [json.loads(line) for line in metrics.read_text().splitlines()][1:]
    seconds = statistics.median(b["time"] - a["time"] for a, b in pairwise(steps))
    return job.batch_size / seconds, steps[-1]["peak_bytes"] / 2**20 if job.device == "cuda" else usage.ru_maxrss / 1024


def make_sherd_command(job: Job, options: argparse.Namespace, directory: Path) -> list[str]:
    config, output_directory = directory / "config.json", directory / "run"
    config.write_text(json.dumps(job.config))
    if job.is_plain:
        command = [str(options.built / "tools/bench/plain_model"), json.dumps(vars(job)), str(output_directory)]
    else:
        sherd = options.sherd or options.built / "tools/sherd"
        command = [str(sherd), "train", "--model", str(config), "--out", str(output_directory), *job.flags()]
    launcher = [*MPIRUN, "-n", str(job.ranks)] if job.ranks > 1 else []
    return [*launcher, *command, *shlex.split(options.flags)]


def measure_pytorch(job: Job, directory: Path) -> tuple[float, float]:
    """On the CPU, the best rate and the least memory of two runs, with glibc's heap as it is and tuned."""
    metrics = directory / "pytorch.jsonl"
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += [f"--nproc-per-node={job.ranks}", str(Path(__file__).with_name("pytorch_steps.py"))]
    command += [json.dumps(vars(job)), str(metrics)]
    common = {"OMP_NUM_THREADS": str(job.threads), "PYTHONWARNINGS": "ignore"}
    common |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    heaps = [""] if job.device == "cuda" else ["", TUNED_HEAP]
    runs = [measure(command, metrics, job, GLIBC_TUNABLES=heap, **common) for heap in heaps]
    return max(rate for rate, _ in runs), min(memory for _, memory in runs)


def compare_job(job: Job, options: argparse.Namespace, directory: Path) -> str:
    """The cells of a row of the table. Those of a side that is not run are nan."""
    rate = memory = their_rate = their_memory = math.nan
    if options.only != "pytorch":
        rate, memory = measure(make_sherd_command(job, options, directory), directory / "run/metrics.jsonl", job)
    if options.only != "sherd":
        their_rate, their_memory = measure_pytorch(job, directory)
    speeds = f"{rate:.4g} | {their_rate:.4g} | {rate / their_rate:.2f}×"
    return f"{speeds} | {memory:.0f} | {their_memory:.0f} | {memory / their_memory:.2f}×"


def trace_job(job: Job, options: argparse.Namespace, directory: Path) -> str:
    command = [*make_sherd_command(replace(job, steps=5), options, directory), "--trace", str(directory / "trace.json")]
    output = subprocess.check_output(command, text=True)
    return output[output.index("in a step") :].strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)} (those for the CPU)")
    parser.add_argument("--built", type=Path, default="bazel-bin", help="where Bazel put the programs")
    parser.add_argument("--sherd", help="the sherd program, if it is elsewhere")
    parser.add_argument("--set", type=json.loads, default={}, help="fields of jobs.Job to change, as JSON")
    parser.add_argument("--flags", default="", help="more flags for sherd train")
    parser.add_argument("--only", choices=["sherd", "pytorch"], help="run one side")
    parser.add_argument("--trace", action="store_true", help="print sherd's time and bandwidth by kernel instead")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job named {min(unknown)}")

    if not options.trace:
        print("| Job | sherd, samples/s | PyTorch | Speed | sherd, MiB | PyTorch | Memory |\n" + "|---" * 7 + "|")
    for name in options.jobs or [name for name, job in JOBS.items() if job.device == "cpu"]:
        job = replace(JOBS[name], **options.set)
        with tempfile.TemporaryDirectory() as directory:
            if options.trace:
                print(f"{name}\n{trace_job(job, options, Path(directory))}\n", flush=True)
            else:
                print(f"| {name} | {compare_job(job, options, Path(directory))} |", flush=True)


if __name__ == "__main__":
    main()
