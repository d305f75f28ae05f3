"""kvserved's speed as a client feels it, through the socket.

Times are the daemon's own, from a request's arrival to its end, so they leave out the time that
Python takes to encode and decode messages.
"""

import contextlib
import itertools
import random
import statistics
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack

from bench.bundle import weights
from bench.bundle.models import Model
from bench.bundle.stage import SKIPPED, Stage, checked
from bench.work import Prompts, Work
from tests.support.daemon import Client, Event

BANDWIDTH, FLOPS = "copy bandwidth", "cuBLAS rate"  # figures that the stage `card` saves
LONE, PREFILL, END_TO_END = "1 stream", "prefill", "256 streams and their prefill"
GREEDY = {"temperature": 0, "ignore_eos": True}
TOP_P = {"temperature": 0.8, "top_k": 0, "top_p": 0.95, "seed": 1}
TURN_TOKENS = 32


class TokenSkippingClient(Client):
    """Skips token events undecoded, as msgpack in pure Python would not keep up with a GPU."""

    TOKEN = msgpack.packb("event") + msgpack.packb("token")

    def read(self) -> Event:
        while header := self.input.read(4):
            body = self.input.read(struct.unpack(">I", header)[0])
            if self.TOKEN not in body[:32]:
                event: Event = msgpack.unpackb(body)
                self.events.setdefault(event["id"], []).append(event)
                return event
        raise EOFError("kvserved closed the connection")


class NoRoomError(Exception):
    """This GPU's KV cache is too small for a workload."""


def median(measure: Callable[[], float]) -> float:
    """The median of up to five rounds. No round starts after 2 s, so a slow one is the only one."""
    deadline, values = time.monotonic() + 2, [measure()]
    while len(values) < 5 and time.monotonic() < deadline:
        values.append(measure())
    return statistics.median(values)


def streams_of(stage: Stage, n_streams: int) -> Work:
    return Work(stage.sized(128, 16), stage.sized(128, 4), n_streams)


def prompts_of(stage: Stage) -> Work:
    return Work(stage.sized(2048, 64), 1, 4)


class Meter:
    """Times workloads on a running daemon, with new random prompts each time."""

    def __init__(self, socket: Path, model: Model) -> None:
        self.socket, self.model, self.rng = socket, model, random.Random(0)
        self.client = TokenSkippingClient(socket)
        self.generate([[1]], 2)  # waits for the model to load
        kv = self.client.call("status")["kv"]
        self.kv_bytes = kv["pages"] * kv["page_bytes"]

    def prompts(self, work: Work) -> Prompts:
        # The snapshot at a prompt's end must stay cached while its stream runs.
        plan = self.client.call("plan", context=work.n_in + work.n_out + 32)
        n_fitting = self.kv_bytes // (plan["sequence_bytes"] + plan["snapshot_bytes"])
        if work.streams > n_fitting:
            raise NoRoomError(f"the KV cache holds only {n_fitting:,} such streams")
        self.client.call("cache_clear")
        return [self.model.prompt(self.rng, work.n_in) for _ in range(work.streams)]

    def generate(self, prompts: Prompts, n_out: int, n_cached: int = 0, **keys: Any) -> list[Event]:
        requests = [GREEDY | keys | {"tokens": p, "max_tokens": n_out} for p in prompts]
        replies = checked(self.client.generate_all(requests))
        self.client.events.clear()
        for usage in (reply["usage"] for reply in replies):
            if (usage["output_tokens"], usage["cached_tokens"]) != (n_out, n_cached):
                raise RuntimeError(f"expected {n_out} tokens after {n_cached} cached, got {usage}")
        return replies

    def seconds(self, prompts: Prompts, n_out: int, n_cached: int = 0, **keys: Any) -> float:
        replies = self.generate(prompts, n_out, n_cached, **keys)
        return max(float(reply["timing"]["total_ms"]) for reply in replies) / 1000

    def seconds_uncached(self, work: Work) -> float:
        return median(lambda: self.seconds(self.prompts(work), work.n_out))

    def prefill_rate(self, work: Work) -> float:
        return work.streams * work.n_in / self.seconds_uncached(work)

    def decode_rate(self, work: Work, **keys: Any) -> float:
        prompts = self.prompts(work)
        self.generate(prompts, 1)
        return self.decode_rate_after(prompts, work.n_out, **keys)

    def decode_rate_after(self, cached: Prompts, n_out: int, **keys: Any) -> float:
        """As llama-batched-bench does: all streams decode together, from cached prompts."""
        prompts = [[*prompt, 1] for prompt in cached]
        seconds = median(lambda: self.seconds(prompts, n_out, len(cached[0]), **keys))
        return len(prompts) * n_out / seconds


@contextlib.contextmanager
def metered(stage: Stage, model: Model, path: Path) -> Iterator[Meter]:
    with stage.serve("--model", path, "--max-seqs", 256) as daemon:
        meter = Meter(daemon.path, model)
        daemon.clients.append(meter.client)
        yield meter


@contextlib.contextmanager
def measuring(stage: Stage, what: str) -> Iterator[None]:
    with stage.attempt(what):
        try:
            yield
        except NoRoomError as error:
            stage.report(what, str(error), SKIPPED)


def percent_of(stage: Stage, peak: str, per_second: float) -> float | None:
    limit = stage.load_figure(peak)
    return 100 * per_second / limit if limit else None


def time_streams(stage: Stage, model: Model) -> None:
    """Each row has a rate, and a score in the unit of its target."""

    def report(what: str, rate: float, score: float | None, unit: str) -> None:
        stage.save_figure(f"{model.name} {what}", rate)
        text, verdict = f"{rate:,.0f} tokens/s", ""
        if unit and score is not None:
            text += f", {score:.1f}{unit}"
        if (target := model.targets.get(what)) and not stage.small:
            outcome = "not judged" if score is None else "met" if score >= target else "MISSED"
            verdict = f"target {target:,}{unit[:1]} {outcome}"
        stage.report(what, text, verdict)

    start = time.monotonic()
    with metered(stage, model, weights.path_in(stage.folder, model)) as meter:
        stage.report("start to first reply", f"{time.monotonic() - start:.1f} s")
        rates = {1: meter.decode_rate(streams_of(stage, 1))}
        percent = percent_of(stage, BANDWIDTH, rates[1] * model.decode_bytes())
        report(LONE, rates[1], percent, f"% of the {BANDWIDTH}")
        for n in (16, 64, 256):
            with measuring(stage, what := f"{n} streams"):
                rates[n] = meter.decode_rate(streams_of(stage, n))
                report(what, rates[n], rates[n] / rates[1], "x one stream")
        with measuring(stage, PREFILL):
            rate = meter.prefill_rate(prompts_of(stage))
            percent = percent_of(stage, FLOPS, rate * model.prefill_flops())
            report(PREFILL, rate, percent, f"% of the {FLOPS}")
        with measuring(stage, END_TO_END):
            work = streams_of(stage, 256)
            rate = work.streams * work.n_out / meter.seconds_uncached(work)
            report(END_TO_END, rate, rate, "")
        for n, what in ((1, "1 stream, top-p"), (64, "64 streams, top-p")):
            with measuring(stage, what):
                rate = meter.decode_rate(streams_of(stage, n), **TOP_P)
                report(what, rate, 100 * rate / rates[n], "% of greedy")


def time_long_context(stage: Stage, meter: Meter) -> None:
    work = Work(stage.sized(32768, 256), stage.sized(64, 4), 1)
    (context,) = meter.prompts(work)
    seconds = meter.seconds([context], 1)
    text = f"first token in {seconds:.2f} s, {work.n_in / seconds:,.0f} tokens/s"
    stage.report(f"a prompt of {work.n_in:,}", text)
    stage.report(
        "1 stream on it", f"{meter.decode_rate_after([context], work.n_out):,.0f} tokens/s"
    )

    def turn() -> float:
        return meter.seconds([context + meter.model.prompt(meter.rng, TURN_TOKENS)], 1, work.n_in)

    stage.report(f"a turn of {TURN_TOKENS} on it", f"first token in {1000 * median(turn):.1f} ms")


def time_prompt_beside_stream(stage: Stage, meter: Meter) -> None:
    work = Work(stage.sized(4096, 64), 1, 1)
    alone_s = meter.seconds_uncached(work)
    pauses_s: list[float] = []

    def beside(client: Client) -> float:
        (prompt,) = meter.prompts(work)
        stream = client.send("generate", tokens=[1], **GREEDY)
        for _ in range(stage.sized(16, 2)):  # so that the step budget has seen some decodes
            client.read()
        number = client.send("generate", tokens=prompt, max_tokens=1, **GREEDY)
        times = [time.perf_counter()]
        while (event := client.read())["event"] not in ("done", "error"):
            if event["id"] == stream:
                times.append(time.perf_counter())
        times.append(time.perf_counter())
        if checked([event])[0]["id"] != number:
            raise RuntimeError("the stream ended before the prompt did")
        client.call("cancel", target=stream)
        client.wait(stream)
        pauses_s.extend(later - earlier for earlier, later in itertools.pairwise(times))
        return float(event["timing"]["total_ms"]) / 1000

    with contextlib.closing(Client(meter.socket)) as client:
        beside_s = median(lambda: beside(client))
    stage.report(f"a prompt of {work.n_in:,}", f"first token in {1000 * alone_s:.0f} ms")
    text = f"{1000 * beside_s:.0f} ms, {beside_s / alone_s:.2f}x that"
    stage.report(
        "beside a stream", f"{text}; the stream paused up to {1000 * max(pauses_s):.0f} ms"
    )


def time_long_prompts(stage: Stage, model: Model) -> None:
    with metered(stage, model, weights.path_in(stage.folder, model)) as meter:
        with measuring(stage, "a prompt beside a stream"):
            time_prompt_beside_stream(stage, meter)
        with measuring(stage, "a long context"):
            time_long_context(stage, meter)
