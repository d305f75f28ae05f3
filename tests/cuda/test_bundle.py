"""The GPU bundle, as far as it goes without a GPU or PyTorch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.daemon import run_daemon
from support.paths import BUILD, SANITIZED, SOURCE

needs_module = pytest.mark.skipif(not (BUILD / ".libs/cuda.so").exists(), reason="no CUDA")


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "bundle.tar.gz"
    pack = [sys.executable, "-B", "-m", "bench.bundle.pack", BUILD, path]
    subprocess.run(pack, cwd=SOURCE, check=True)
    return path


@pytest.fixture(scope="module")
def bundle(tarball):
    subprocess.run(["tar", "xf", tarball], cwd=tarball.parent, check=True)
    return tarball.parent / "kvserved-gpu-bundle"


def python(bundle, code, *flags):
    command = [sys.executable, "-B", *flags, "-c", code]
    return subprocess.check_output(command, cwd=bundle / "source", text=True, timeout=120)


def test_it_is_small_and_has_the_module_if_the_build_does(tarball, bundle):
    assert tarball.stat().st_size < 50 << 20
    assert (bundle / "bin/cuda.so").exists() == (BUILD / ".libs/cuda.so").exists()


def test_kvserved_answers_from_its_own_libraries(bundle, model):
    with run_daemon(bundle / "kvserved", "--backend", "cpu", "--model", model) as daemon:
        reply = daemon.connect().generate(prompt="hello", max_tokens=3, ignore_eos=True)
        mapped = {Path(line.split()[-1]) for line in daemon.proc("maps").splitlines()}
    assert len(reply["tokens"]) == 3
    foreign = {p.name.split(".")[0] for p in mapped if ".so" in p.name and bundle not in p.parents}
    assert {name for name in foreign if not name.startswith("ld")} == {"libc", "libm"}


@needs_module
def test_the_module_needs_only_the_bundle_and_what_a_gpu_host_has(bundle):
    headers = subprocess.check_output(["objdump", "-p", bundle / "bin/cuda.so"], text=True)
    needed = re.findall(r"NEEDED +(\S+)", headers)
    foreign = {name.split(".")[0] for name in needed if not (bundle / "lib" / name).exists()}
    glibc = {"libc", "libdl", "libm", "libpthread", "librt"}
    rest = {name for name in foreign - glibc if not name.startswith("ld")}
    assert {"libcublas"} <= rest <= {"libcublas", "libgcc_s", "libstdc++"}


@needs_module
@pytest.mark.skipif(SANITIZED, reason="the sources are the same in every build")
def test_the_module_can_be_built_again_from_the_bundles_sources(bundle, tmp_path):
    """For PTX alone, which is quick. The link refuses a symbol that no listed source defines."""
    code = f"""if True:
        import pathlib
        from bench.bundle import checks
        checks.MODULE = pathlib.Path({str(tmp_path)!r}) / "cuda.so"
        checks.build_module(checks.MODULE.parent, "compute_80")"""
    python(bundle, code)
    assert b" backend_cuda\n" in subprocess.check_output(["nm", "-D", tmp_path / "cuda.so"])


def test_the_client_needs_nothing_installed(bundle):
    code = "from tests.support.daemon import msgpack; print(msgpack.Packer.__module__)"
    assert python(bundle, code, "-S") == "msgpack.fallback\n"


def test_a_failed_stage_does_not_stop_the_rest(bundle, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no PyTorch here')")
    result = subprocess.run(
        [bundle / "run", "--backend", "cpu", "--only", "card", "--only", "1B kvserved"],
        cwd=tmp_path,
        env=os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert result.returncode == 1
    assert result.stdout == (tmp_path / "results/table.txt").read_text()
    (failure,) = [line for line in result.stdout.splitlines() if "FAILED" in line]
    assert failure.startswith("card") and "no PyTorch here" in failure
    assert result.stdout.count("tokens/s") == 3


def test_a_file_with_every_format_is_written_and_served(bundle, tmp_path):
    run = [bundle / "run", "--backend", "cpu", "--only", "formats"]
    env = os.environ | {"PYTHON": sys.executable}
    table = subprocess.check_output(run, cwd=tmp_path, env=env, text=True)
    assert re.search("8B formats .* needs a GPU", table)


def test_a_stage_that_hangs_is_ended_with_its_children(bundle, tmp_path):
    # The child holds our pipe, so the output ends only if it does.
    code = f"""if True:
        import os, pathlib, subprocess
        from bench.bundle.main import Stage, run_stage
        stage, pipe = Stage("hang", "cpu", [], False, pathlib.Path({str(tmp_path)!r})), os.dup(1)
        job = lambda _: subprocess.run(["sleep", "100"], stdout=pipe)
        run_stage(job, stage, 0.5, stage.folder / "log")
        print(*stage.rows()[0])"""
    assert "stopped after" in python(bundle, code)


def test_the_shapes_have_the_published_numbers_of_parameters(bundle):
    code = """if True:
        from bench.bundle.models import LLAMA3, SHAPES, sizes
        print(*(sum(sizes(LLAMA3 | shape).values()) for shape in SHAPES.values()))"""
    assert python(bundle, code) == "1235814400 8030261248\n"


def test_profiles_are_read_from_the_log(bundle):
    log = "kvserved: ready\nkvserved: profile: norm 12 0.50\nkvserved: profile: gemv 3 7.25\n"
    code = f"from bench.bundle.speed import parse_profile; print(parse_profile({log!r}))"
    assert python(bundle, code) == "[(7.25, 3, 'gemv'), (0.5, 12, 'norm')]\n"
