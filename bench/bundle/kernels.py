"""Where the time goes: by kernel, and by weight format. Neither depends on kernels' names."""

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


def profile(stage: Stage, model: Model) -> None:
    """Starts a daemon for each workload, since a profile is only totals, logged at exit."""
    if not stage.on_gpu:
        return stage.report("time per kernel", "needs a GPU", SKIPPED)
    n_steps = stage.sized(128, 2)
    works = {
        speed.LONE: Work(1, n_steps, 1),
        "64 streams": Work(1, n_steps, 64),
        speed.PREFILL: speed.prompts_of(stage),
    }
    for what, work in works.items():
        with stage.serve("--model", weights.path_in(stage.folder, model), "--profile") as daemon:
            meter = speed.Meter(daemon.path, model)
            meter.generate(meter.prompts(work), work.n_out)
            meter.client.close()
            daemon.process.terminate()
            daemon.process.wait()
            kernels = parse_profile(daemon.log())
        if not kernels:
            raise RuntimeError("kvserved logged no profile")
        total_ms = sum(ms for ms, _, _ in kernels) or 1
        shares = [f"{name} {ms / total_ms:.0%}" for ms, _, name in kernels[:N_KERNELS_SHOWN]]
        stage.report(what, f"{total_ms:.0f} ms: {', '.join(shares)}")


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
