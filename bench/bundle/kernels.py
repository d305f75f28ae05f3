"""Where the time goes: by kernel, by weight format, and in a hybrid's recurrence."""

import dataclasses
import re

from bench.bundle import speed, weights
from bench.bundle.models import Model
from bench.bundle.stage import SKIPPED, Stage
from bench.work import Work
from tests.support import gguf_files

N_KERNELS_SHOWN = 6


def parse_profile(log: str) -> list[tuple[float, int, str]]:
    """Milliseconds, calls and name of each kernel, slowest first."""
    lines = re.findall(r"^kvserved: profile: (.+?) +(\d+) +([\d.]+)$", log, re.MULTILINE)
    kernels = {name: (float(ms), int(n_calls), name) for name, n_calls, ms in lines}
    return sorted((kernel for kernel in kernels.values() if kernel[1] > 0), reverse=True)


def profile_work(stage: Stage, model: Model, work: Work) -> list[tuple[float, int, str]]:
    """Starts a daemon of its own, since a profile is only totals, logged at exit."""
    with stage.serve("--model", weights.path_in(stage.folder, model), "--profile") as daemon:
        meter = speed.Meter(daemon.path, model)
        meter.generate(meter.prompts(work), work.n_out)
        meter.client.close()
        daemon.process.terminate()
        daemon.process.wait()
        kernels = parse_profile(daemon.log())
    if not kernels:
        raise RuntimeError("kvserved logged no profile")
    return kernels


def profile(stage: Stage, model: Model) -> None:
    if not stage.on_gpu:
        return stage.report("time per kernel", "needs a GPU", SKIPPED)
    n_steps = stage.sized(128, 2)
    works = {
        speed.LONE: Work(1, n_steps, 1),
        "64 streams": Work(1, n_steps, 64),
        speed.PREFILL: speed.prompts_of(stage),
    }
    for what, work in works.items():
        kernels = profile_work(stage, model, work)
        total_ms = sum(ms for ms, _, _ in kernels) or 1
        shares = [f"{name} {ms / total_ms:.0%}" for ms, _, name in kernels[:N_KERNELS_SHOWN]]
        stage.report(what, f"{total_ms:.0f} ms: {', '.join(shares)}")


def time_recurrence(stage: Stage, model: Model) -> None:
    """The recurrence is serial along a prompt, so one long prompt is its worst case."""
    if not stage.on_gpu:
        return stage.report("a long prompt", "needs a GPU", SKIPPED)
    work = Work(stage.sized(8192, 24), 1, 1)
    times_ms = {name: ms for ms, _, name in profile_work(stage, model, work)}
    n_layers = sum(name.endswith("A_log") for name in model.shapes())
    for name in ("delta rule", "convolution"):
        text = f"{1e6 * times_ms[name] / work.n_in / n_layers:,.0f} ns for a token in a layer"
        share = times_ms[name] / (sum(times_ms.values()) or 1)
        stage.report(f"{name}, a prompt of {work.n_in:,}", f"{text}, {share:.0%} of the time")


def time_formats(stage: Stage, model: Model) -> None:
    """Times whole steps of a shallow model in each quantised type. It is far larger than L2."""
    for kind in gguf_files.QUANTISED:
        uniform = dataclasses.replace(model, format=kind).changed(
            num_hidden_layers=stage.sized(8, 1)
        )
        path = weights.write(stage.scratch, uniform)
        with stage.attempt(kind.lower()), speed.metered(stage, uniform, path) as meter:
            lone, many = (meter.decode_rate(speed.streams_of(stage, n)) for n in (1, 64))
            flops = meter.prefill_rate(speed.prompts_of(stage)) * uniform.prefill_flops()
            text = f"1 stream reads {lone * uniform.decode_bytes() / 1e9:,.0f} GB/s"
            text += f", 64 are {many / lone:.1f}x, prefill is {flops / 1e12:,.0f} TFLOP/s"
            stage.report(kind.lower(), text)
