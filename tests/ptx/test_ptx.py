"""The PTX that nvcc emitted for cuda.so, run on the CPU; and what ptxas made of it."""

import dataclasses
import functools
import os
import re
import subprocess

import pytest

from ptx.contraction import contractible_pairs
from ptx.resources import GPUS, Launch, Resources, blocks_per_sm, parse_launch_log, parse_reports
from ptx.syntax import Instruction, elements, read_kernels
from ptx.translate import Builder
from support import gguf_files
from support.paths import BUILD, SANITIZED, SLOW_TESTS, SOURCE

PROGRAMS, OBJECTS = BUILD / "tests" / "ptx", BUILD / "kernels" / "cuda"
pytestmark = [
    pytest.mark.skipif(SANITIZED, reason="sanitizers do not see into translated kernels"),
    pytest.mark.skipif(not (PROGRAMS / "kvserved").exists(), reason="built without CUDA"),
]

BASE_TARGET = "sm_80"  # Every build has its PTX, for the driver to compile for later GPUs.
DAEMON = ["kvserved", "--backend", "cuda", "--socket", "s", "--state-dir", "."]
COMMANDS = {
    "self-test": [*DAEMON, "--self-test"],
    "start": [*DAEMON, "--idle-exit", "1ms"],  # which runs the quick self-test
    "cuda_matrix": ["cuda_matrix"],
    "cuda_kv": ["cuda_kv"],
}


def outputs(suffix):
    """What nvcc left for each .cu file. The build folder may also have that of removed files."""
    sources = (SOURCE / "kernels" / "cuda").glob("*.cu")
    return sorted(path for source in sources for path in OBJECTS.glob(source.stem + suffix))


@functools.cache
def targets():
    return sorted(set(re.findall(r"code=(sm_\d+)", (BUILD / "Makefile").read_text())))


@functools.cache
def kernels(target):
    if target not in [BASE_TARGET, *targets()]:
        pytest.skip(f"CUDA_ARCHS leaves out {target}")
    found = read_kernels(outputs(".nvcc/*.ptx"), target)
    assert found
    return found


@functools.cache
def reports():
    return parse_reports("".join(path.read_text() for path in outputs(".ptxas")))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs one of COMMANDS with the given kernels. The result also has their launches."""
    builder = Builder(tmp_path_factory.mktemp("kernels"))

    @functools.cache  # Targets whose PTX is the same have one library, and so share one run.
    def run_library(library, command):
        program, *arguments = COMMANDS[command]
        cwd = tmp_path_factory.mktemp("run")
        (cwd / "launches").touch()
        env = {"PTX_KERNELS": str(library), "PTX_LAUNCH_LOG": "launches", "SIMT_ORDER": "shuffled"}
        result = subprocess.run(
            [PROGRAMS / program, *arguments],
            cwd=cwd,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        result.log = (cwd / "launches").read_text()
        result.launches = parse_launch_log(result.log)
        return result

    return lambda command, kernels: run_library(builder.library(kernels), command)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_the_self_test_passes_and_launches_every_kernel(run, target):
    result = run("self-test", kernels(target))
    assert (result.returncode, "back end cuda" in result.stdout) == (0, True), result.stdout
    assert result.stdout.count(" ok") > 10
    assert result.stdout.count("cpu's bits") == 2 * len(gguf_files.QUANTISED)
    assert {kernel.name for kernel in kernels(target)} == set(result.launches)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("program", ["cuda_matrix", "cuda_kv"])
def test_the_kernels_unit_tests_pass(run, program, target):
    result = run(program, kernels(target))
    assert (result.returncode, bool(result.launches)) == (0, True), result.stdout


def test_ptxas_is_free_to_fuse_no_multiply_and_add():
    """Otherwise a card's bits could differ from the CPU's, or between two forms of one kernel."""
    found = [
        f"{target} {kernel.name}: {kernel.file}:{multiply.line} and :{add.line}"
        for target in targets()
        for kernel in kernels(target)
        for multiply, add in contractible_pairs(kernel)
    ]
    assert not found, "\n".join(found[:20])


# Planted faults. Each function takes an instruction, and returns a wrong one.


def swap_registers(operand, first, second):
    def mutate(instruction):
        operands, names = list(instruction.operands), elements(instruction.operands[operand])
        names[first], names[second] = names[second], names[first]
        operands[operand] = "{" + ",".join(names) + "}"
        return dataclasses.replace(instruction, operands=tuple(operands))

    return mutate


def change_opcode(old, new):
    return lambda each: dataclasses.replace(each, opcode=each.opcode.replace(old, new))


def change_operands(*operands):
    return lambda each: dataclasses.replace(each, operands=operands)


D, A, B = range(3)  # the operands of an mma
FLOAT_MMA = r"mma\..*\.f16\.f32"
INTEGER_K16, INTEGER_K32 = r"mma\..*k16\..*\.s8\.s32", r"mma\..*k32\..*\.s8\.s32"
FAULTS = {
    "m16n8k32: A's registers in row order": (INTEGER_K32, swap_registers(A, 1, 2)),
    "m16n8k32: B's registers swapped": (INTEGER_K32, swap_registers(B, 0, 1)),
    "m16n8k32: D's registers in column order": (INTEGER_K32, swap_registers(D, 1, 2)),
    "m16n8k32: B unsigned": (INTEGER_K32, change_opcode(".s8.s32", ".u8.s32")),
    "m16n8k16: A's registers swapped": (INTEGER_K16, swap_registers(A, 0, 1)),
    "float mma: A's registers in row order": (FLOAT_MMA, swap_registers(A, 1, 2)),
    "float mma: bf16 for f16": (FLOAT_MMA, change_opcode(".f16", ".bf16")),
    "ldmatrix: no .trans": (r"ldmatrix\..*\.trans\..*", change_opcode(".trans", "")),
    "ldmatrix: matrices out of order": (r"ldmatrix\..*\.x4\.shared.*", swap_registers(D, 1, 2)),
    "cp.async: no wait": (r"cp\.async\.wait_group", change_operands("9")),
}


@pytest.mark.skipif(not SLOW_TESTS, reason="needs SLOW_TESTS=1")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_daemon_with_a_planted_fault_refuses_to_start(run, fault):
    """The fault goes into one kernel, the shortest that has the instruction, to save compiling."""
    pattern, mutate = FAULTS[fault]

    def is_site(each):
        return isinstance(each, Instruction) and re.fullmatch(pattern, each.opcode)

    originals = kernels(BASE_TARGET)
    sound = run("start", originals)
    assert sound.returncode == 0, sound.stdout
    victim = min(
        (
            each
            for each in originals
            if each.name in sound.launches and any(map(is_site, each.body))
        ),
        key=lambda kernel: len(kernel.body),
    )
    body = [mutate(each) if is_site(each) else each for each in victim.body]
    mutants = [
        dataclasses.replace(each, body=body) if each is victim else each for each in originals
    ]
    result = run("start", mutants)
    assert (result.returncode, "failed its self-test" in result.stdout) == (1, True), result.stdout


# ptxas's reports


def test_on_every_target_no_kernel_spills():
    for target in targets():
        assert set(reports()[target]) == {kernel.name for kernel in kernels(target)}
        for name, resources in reports()[target].items():
            assert resources.spilled_bytes == 0, (target, name)
            # An array that is not in registers is as slow. RoPE's is in sinf, for huge angles.
            assert resources.stack_bytes == 0 or "fill_rope_table" in name, (target, name)
            assert resources.static_shared_bytes <= 48 << 10, (target, name)


# The blocks that must fit on an SM, by a word in the kernel's name. Other kernels need one.
MIN_BLOCKS = {"flash_attention": 2, "gemv": 2, "SplitK": 2}
# The commands whose launches count. The self-test's are sized for a consumer card, and cuda_matrix
# also gives the matmul the shared memory that it takes on an H100.
LAUNCHERS = {"RTX 4090": ["self-test"], "H100": ["self-test", "cuda_matrix"]}


def target_for(gpu):
    """As the driver picks: the newest code of the GPU's major version that it can run."""
    for capability in range(gpu.capability, gpu.capability // 10 * 10 - 1, -1):
        if f"sm_{capability}" in targets():
            return f"sm_{capability}"
    pytest.skip(f"CUDA_ARCHS leaves out sm_{gpu.capability}")


@pytest.mark.parametrize("name", GPUS)
def test_each_kernel_fits_its_blocks_on_an_sm(run, name):
    """Run with -s to see the table."""
    gpu, target = GPUS[name], target_for(GPUS[name])
    # Every target has the same host code.
    logs = [run(command, kernels(BASE_TARGET)).log for command in LAUNCHERS[name]]
    launches = parse_launch_log("".join(logs))
    assert all(any(word in each for each in launches) for word in MIN_BLOCKS)
    # These two have no __launch_bounds__, and only wide cases launch their largest blocks.
    wide = [each for each in launches if re.search("add_and_norm|merge_partials", each)]
    assert [launches[each].n_threads for each in wide] == [512, 512]
    too_few = []
    print(f"\n{name}, {target}: blocks, threads, registers, shared bytes")
    for kernel in kernels(target):
        resources, launch = reports()[target][kernel.name], launches[kernel.name]
        launch = dataclasses.replace(launch, n_threads=kernel.max_threads or launch.n_threads)
        n_blocks = blocks_per_sm(PROGRAMS / "occupancy", gpu, resources, launch)
        shared = resources.static_shared_bytes + launch.dynamic_shared_bytes
        print(
            f"{n_blocks:2} {launch.n_threads:4} {resources.n_registers:3} {shared:6} {kernel.name}"
        )
        if n_blocks < next((n for word, n in MIN_BLOCKS.items() if word in kernel.name), 1):
            too_few.append(kernel.name)
    assert not too_few


@pytest.mark.parametrize(
    ("name", "n_registers", "static", "dynamic", "n_threads", "n_blocks"),
    [
        ("RTX 4090", 32, 0, 49 << 10, 128, 2),  # The driver reserves 1 KiB for each block.
        ("RTX 4090", 32, 16, 49 << 10, 128, 1),
        ("RTX 4090", 32, 16, 99 << 10, 128, 0),
        ("RTX 4090", 128, 0, 0, 256, 2),
        ("RTX 4090", 129, 0, 0, 256, 1),
        ("RTX 4090", 32, 0, 0, 1024, 1),
        ("H100", 32, 0, 0, 1024, 2),
        ("H100", 32, 0, 68 << 10, 128, 3),
    ],
)
def test_each_resource_limits_the_blocks(name, n_registers, static, dynamic, n_threads, n_blocks):
    needs = Resources(n_registers, 1, static, 0, 0), Launch(n_threads, dynamic)
    assert blocks_per_sm(PROGRAMS / "occupancy", GPUS[name], *needs) == n_blocks
