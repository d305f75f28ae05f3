"""The GPU bundle, as far as it goes without a GPU or PyTorch."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support.daemon import run_daemon
from support.paths import BUILD, SANITIZED, SLOW_TESTS, SOURCE

PACK = [sys.executable, "-B", "-m", "bench.bundle.pack"]
needs_module = pytest.mark.skipif(not (BUILD / ".libs/cuda.so").exists(), reason="no CUDA")


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "bundle.tar.gz"
    subprocess.run([*PACK, "--rehearsal", BUILD, path], cwd=SOURCE, check=True)
    return path


@pytest.fixture(scope="module")
def bundle(tarball):
    subprocess.run(["tar", "xf", tarball], cwd=tarball.parent, check=True)
    return tarball.parent / "kvserved-gpu-bundle"


def python(bundle, code, *flags, timeout=120):
    command = [sys.executable, "-B", *flags, "-c", code]
    return subprocess.check_output(command, cwd=bundle / "source", text=True, timeout=timeout)


def run(bundle, out, *flags, **variables):
    """The exit status and the table of a rehearsal."""
    command = [bundle / "run", "--small", "--out", out, *flags]
    env = os.environ | {"PYTHON": sys.executable} | variables
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
    return result.returncode, result.stdout


def test_it_is_small_and_has_the_module_if_the_build_does(tarball, bundle):
    assert tarball.stat().st_size < 50 << 20
    assert (bundle / "bin/cuda.so").exists() == (BUILD / ".libs/cuda.so").exists()


def test_a_build_without_cuda_is_not_packed_unasked(tmp_path):
    result = subprocess.run([*PACK, tmp_path, tmp_path / "out"], cwd=SOURCE, capture_output=True)
    assert result.returncode == 1 and b"--rehearsal" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_bundle_over_the_limit_is_not_packed(tmp_path):
    code = "from bench.bundle import pack; pack.SIZE_MAX = 1 << 10; pack.main()"
    command = [sys.executable, "-B", "-c", code, "--rehearsal", BUILD, tmp_path / "out"]
    result = subprocess.run(command, cwd=SOURCE, capture_output=True)
    assert result.returncode == 1 and b"the bundle would be" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("package", ["cu13", "cublas"])
def test_pytorchs_cublas_is_on_kvserveds_library_path(bundle, tmp_path, package):
    (folder := tmp_path / "nvidia" / package / "lib").mkdir(parents=True)
    (folder / "libcublas.so.13").touch()
    env = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)}
    with run_daemon(bundle / "kvserved", "--backend", "cpu", env=env) as daemon:
        assert f":{folder}" in daemon.proc("environ")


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
@pytest.mark.skipif(not SLOW_TESTS, reason="needs SLOW_TESTS=1")
def test_the_module_can_be_built_again_from_the_bundles_sources(bundle, tmp_path):
    """For PTX alone, to save time. The link refuses a symbol that no listed source defines."""
    code = f"""if True:
        import pathlib
        from bench.bundle import checks
        checks.MODULE = pathlib.Path({str(tmp_path)!r}) / "cuda.so"
        checks.build_module(checks.MODULE.parent, "compute_80")"""
    python(bundle, code, timeout=None)  # nvcc's time depends on how busy the machine is.
    assert b" backend_cuda\n" in subprocess.check_output(["nm", "-D", tmp_path / "cuda.so"])


def test_the_client_needs_nothing_installed(bundle):
    code = "from tests.support.daemon import msgpack; print(msgpack.Packer.__module__)"
    assert python(bundle, code, "-S") == "msgpack.fallback\n"


def test_a_failed_stage_does_not_stop_the_rest_and_comes_last(bundle, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no PyTorch here')")
    flags = ["--backend", "cpu", "--only", "card", "--only", "1B bf16 speed"]
    status, table = run(bundle, out := tmp_path / "out", *flags, PYTHONPATH=str(tmp_path))
    assert status == 1 and table.count("tokens/s") == 8
    assert table.endswith("\nFAILED\n  card: the stage  no PyTorch here\n")
    assert sorted(os.listdir(out)) == ["logs.tar.gz", "table.txt"]
    assert (out / "table.txt").read_text() == table
    with tarfile.open(out / "logs.tar.gz") as archive:
        assert b"Traceback" in archive.extractfile("logs/card.log").read()


def test_the_quantised_models_stages_pass_on_the_cpu(bundle, tmp_path):
    flags = ["--backend", "cpu", "--only", "q4_k_m", "--only", "formats accuracy"]
    status, table = run(bundle, tmp_path, *flags, "--skip", "speed")
    assert status == 0, table
    assert table.count("the same bits") == 6 and table.count("from ref") >= 4
    assert re.search("cached .* ok\n.* ok\n +preempted .* ok\n", table)
    assert "beside a stream" in table and "a turn of 32" in table


@needs_module
@pytest.mark.skipif(SANITIZED, reason="too slow")
def test_the_emulated_gpu_agrees_with_the_cpu(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    shutil.copy(BUILD / "tests/kvserved-simt", copy / "bin/kvserved")
    flags = ["--only", "q4_k_m accuracy", "--", "--step-tokens", "64"]
    status, table = run(copy, tmp_path, *flags, SIMT_SKIP_SELF_TEST="1")
    assert status == 0 and "Emulated" in table and table.count("from cpu") >= 2, table


def test_one_wrong_matrix_is_beyond_the_tolerance(bundle, tmp_path):
    code = f"""if True:
        import dataclasses, pathlib, random
        from bench.bundle import accuracy, models, stage, weights
        model, folder = models.MODELS[0].shrunken(), pathlib.Path({str(tmp_path)!r})
        serve = stage.Stage("", folder).serve
        with serve("--model", weights.write(folder, model)) as daemon:
            samples = accuracy.generate(daemon.connect(), [model.prompt(random.Random(0), 3)], 30)
        right, name = weights.matrices(model), "model.layers.1.self_attn.k_proj.weight"
        weights.matrices = lambda _: right | {{name: dataclasses.replace(right[name], name="")}}
        with serve("--model", weights.write(folder, model)) as daemon:
            assert accuracy.largest_gap(daemon.connect(), samples) > accuracy.TOLERANCE"""
    python(bundle, code)


@needs_module
@pytest.mark.skipif(SANITIZED, reason="too slow")
def test_the_hybrids_stages_run_on_the_emulated_gpu(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    shutil.copy(BUILD / "tests/kvserved-simt", copy / "bin/kvserved")
    flags = ["--only", "hybrid recurrence", "--", "--step-tokens", "64", "--max-seqs", "2"]
    status, table = run(copy, tmp_path, *flags, SIMT_SKIP_SELF_TEST="1")
    assert status == 0 and table.count("for a token in a layer") == 2, table


def test_the_windowed_model_keeps_its_bits_on_the_cpu(bundle, tmp_path):
    status, table = run(bundle, tmp_path, "--backend", "cpu", "--only", "windows invariance")
    assert status == 0 and table.count("the same bits") == 6, table


def test_stages_are_listed_and_chosen_with_what_they_need(bundle, tmp_path):
    def names(*flags):
        return re.findall(r"(.*?) +\d+ s", run(bundle, tmp_path, "--list", *flags)[1])

    assert names("--only", "invariance", "--skip", "3B", "--skip", "hybrid") == ["start"] + [
        f"8B {model} {stage}"
        for model in ("q4_k_m", "experts")
        for stage in ("weights", "invariance")
    ]
    assert names("--skip", "B", "--skip", "hybrid") == [
        "start",
        "self-test",
        "card",
        "logprobs",
        "memcheck",
    ]
    assert run(bundle, tmp_path, "--only", "nothing")[0] == 2


def test_stages_that_all_hang_each_get_their_share_within_the_time(bundle):
    python(
        bundle,
        """if True:
        from bench.bundle.main import CLEANUP_S, all_jobs, time_limit
        for left_s, fraction in (480 - CLEANUP_S, 1), (100, 0.1):
            jobs = list(all_jobs().values())
            for i, job in enumerate(jobs):
                limit_s = time_limit(job, jobs[i + 1:], left_s)
                assert job.optional or limit_s >= fraction * job.share_s - 1e-6
                left_s -= limit_s
            assert left_s > -1e-6""",
    )


def test_a_stage_that_hangs_is_ended_with_its_children(bundle, tmp_path):
    # The child holds our pipe, so the output ends only if it does.
    code = f"""if True:
        import os, pathlib, subprocess
        from bench.bundle.runner import Job, Stage, run_stage
        stage, pipe = Stage("hang", pathlib.Path({str(tmp_path)!r})), os.dup(1)
        job = Job(lambda _: subprocess.run(["sleep", "100"], stdout=pipe), 1)
        run_stage(job, stage, 0.5, stage.folder / "log")
        print(*stage.rows()[0])"""
    assert "stopped after" in python(bundle, code)


def test_a_long_table_is_cut_to_size_and_keeps_its_failures_and_targets(bundle):
    code = """if True:
        from bench.bundle.report import Row, tabulate_briefly
        rows = [Row("a", "first", "x" * 9000, "FAILED"), *[Row("b", "pass", "y" * 50, "ok")] * 300]
        print(tabulate_briefly([*rows, Row("c", "speed", "1", "target 2 MISSED")]), end="")"""
    table = python(bundle, code)
    assert 7500 < len(table) < 8000 and "more rows are in logs.tar.gz" in table
    assert re.search("MISSED\nFAILED\n  a: first  x+\n$", table)


def test_one_changed_bit_is_a_difference(bundle):
    code = """if True:
        import math
        from bench.bundle.invariance import first_difference
        reply = {"tokens": [1, 2], "logprobs": [-1.0, -2.0], "usage": {"prompt_tokens": 3}}
        other = reply | {"logprobs": [-1.0, math.nextafter(-2.0, 0)]}
        print(first_difference(reply, reply), first_difference(other, reply))"""
    assert python(bundle, code).startswith("None token 1 after a prompt of 3")


def test_the_models_have_the_published_sizes(bundle):
    code = """if True:
        import math
        from bench.bundle.models import MODELS
        models = {model.name: model for model in MODELS}
        for name in "1B bf16", "8B bf16":
            print(sum(map(math.prod, models[name].shapes().values())))
        print(round(models["8B q4_k_m"].file_bytes() / 1e8))
        whole = models["8B experts"].changed(num_hidden_layers=48)
        print(round(sum(map(math.prod, whole.shapes().values())) / 1e8))"""
    assert python(bundle, code).split() == ["1235814400", "8030261248", "49", "305"]


def test_profiles_are_read_from_the_log(bundle):
    log = "kvserved: ready\nkvserved: profile: norm 12 0.50\nkvserved: profile: gemv 3 7.25\n"
    code = f"from bench.bundle.kernels import parse_profile; print(parse_profile({log!r}))"
    assert python(bundle, code) == "[(7.25, 3, 'gemv'), (0.5, 12, 'norm')]\n"
