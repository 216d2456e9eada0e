"""Reads the sm_90 machine code of the hot kernels' bf16 paths, and prints their instructions for each byte moved.

It needs no GPU, only cuobjdump and nvdisasm on the PATH. Exits with 1 if a kernel spills or exceeds the budget.
docs/gpu.md has the method.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# An H100 issues about this many thread instructions in the time that its memory takes for a byte.
MAX_INSTRUCTIONS_PER_BYTE = 10
BF16 = "AlignedElements<(DType)1>"


@dataclass(frozen=True)
class HotKernel:
    title: str
    name_part: str
    # What a thread must move through device memory. By default, all of its 16-byte loads and stores.
    byte_count: int | None = None


HOT_KERNELS = [
    HotKernel("GELU", f"UnaryValue<(UnaryOp)3>, {BF16}"),
    HotKernel("GELU backward, with the bias gradient", f"UnaryGradientTerm<(UnaryOp)3, {BF16}"),
    HotKernel("SwiGLU", f"SwigluValue, {BF16}"),
    HotKernel("SwiGLU backward", f"SwigluGradients, {BF16}"),
    HotKernel("Add", f"BinaryValue<(BinaryOp)0>, {BF16}"),
    HotKernel("Cast to bf16", f"CopyFloats, AlignedElements<(DType)0>, {BF16}"),
    HotKernel("Norm", f"NormalizeRow<{BF16}", 4 * 2 * 16),
    HotKernel("Norm backward", f"differentiate_norm_rows<{BF16}, 2, 1"),
    HotKernel("Norm backward, over 4096 wide", f"differentiate_norm_rows<{BF16}, 1, 2"),
    HotKernel("Cross-entropy", f"cross_entropy_rows<{BF16}"),
    HotKernel("RoPE", f"each_index<Rotate<{BF16}", 4 * 16),
    HotKernel("Head norm and RoPE", f"NormalizeAndRotate<{BF16}", 6 * 16),
    HotKernel("Head norm and RoPE backward", f"differentiate_heads<{BF16}", 6 * 16),
    HotKernel("Bias gradient", f"each_column_band<(ReduceOp)0, 1, Itself<{BF16}"),
    HotKernel("Dropout", f"Drop<{BF16}"),
    HotKernel("Gradient norm", "reduce_vector_parts<AlignedElements<(DType)0>"),
    HotKernel("AdamW", "update_segments<AdamWStep>", 8 * 30),
]

Instructions = list[tuple[int, str]]


def run_cuobjdump(option: str, objects: list[Path]) -> dict[str, str]:
    """The output for each kernel, by its demangled name without namespaces."""
    text = "".join(subprocess.check_output(["cuobjdump", "-arch=sm_90", option, path], text=True) for path in objects)
    sections = text.split("Function")[1:]
    symbols = "\n".join(section.partition("\n")[0] for section in sections)
    names = subprocess.check_output(["c++filt"], input=symbols, text=True)
    return dict(zip(re.sub(r"(sherd|kernels|cuda|\(anonymous namespace\))::", "", names).splitlines(), sections))


def find_section(dump: dict[str, str], name_part: str) -> str:
    sections = [section for name, section in dump.items() if name_part in name]
    if len(sections) != 1:
        sys.exit(f"expected one kernel whose name contains {name_part}, found {len(sections)}")
    return sections[0]


def parse_instructions(section: str) -> Instructions:
    """Up to the last exit. What follows are the subroutines for rare cases of division and square root."""
    instructions = [(int(address, 16), text) for address, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", section)]
    return instructions[: max(index for index, (_, text) in enumerate(instructions) if "EXIT" in text) + 1]


def count_bytes(instructions: Instructions) -> int:
    return 16 * sum(bool(re.search(r"\b(LDG|STG)\.E\S*\.128", text)) for _, text in instructions)


def find_hot_regions(instructions: Instructions) -> list[Instructions]:
    """The loops that stream 16-byte words, or all instructions if there is no such loop."""
    loops = [
        [each for each in instructions if int(branch[1], 16) <= each[0] <= address]
        for address, text in instructions
        if (branch := re.search(r"BRA .*?0x([0-9a-f]+)", text))
    ]
    hot_loops = [loop for loop in loops if count_bytes(loop) and any(re.search(r"LD[GS]\S*\.128", t) for _, t in loop)]
    return hot_loops or [instructions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, default="bazel-bin", help="where Bazel put a build with --config=cuda")
    objects = sorted((parser.parse_args().built / "kernels/cuda").glob("*.cu.pic.o"))
    code, resources = run_cuobjdump("--dump-sass", objects), run_cuobjdump("--dump-resource-usage", objects)
    print("| Kernel | Instructions | Bytes | For each byte | Registers | Spilled bytes |\n" + "|---" * 6 + "|")
    passed = True
    for kernel in HOT_KERNELS:
        regions = find_hot_regions(parse_instructions(find_section(code, kernel.name_part)))
        costs = [(len(region), kernel.byte_count or count_bytes(region)) for region in regions]
        instruction_count, byte_count = max(costs, key=lambda cost: cost[0] / cost[1])
        usage = dict(re.findall(r"(REG|STACK):(\d+)", find_section(resources, kernel.name_part)))
        ratio = instruction_count / byte_count
        print(
            f"| {kernel.title} | {instruction_count} | {byte_count} | {ratio:.1f} | {usage['REG']} | {usage['STACK']} |"
        )
        passed = passed and ratio < MAX_INSTRUCTIONS_PER_BYTE and usage["STACK"] == "0"
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
