"""kvctl bench: the work that it sends, the figures that it gives, and what it does with them."""

import copy
import itertools
import json
import signal
from xml.etree import ElementTree

import numpy as np
import pytest

from support import tiny
from support.cache_families import WITH_SNAPSHOTS
from support.daemon import run_daemon
from support.kvctl import Kvctl
from support.paths import BUILD
from support.relay import Relay
from support.terminal import Terminal

pytest_plugins = ["support.kvctl"]

# Cells end by their count of requests, long before their time.
SMALL = ["--time=1h", "--context=64", "--concurrency=3", "--requests=6", "-n8", "--samples"]
# With the endless model, the first cell ends and the second outlasts any test.
LONG = ["-wfixed", "--context=64,200000", "--concurrency=1", "--requests=1", "-n100000"]
SVG = "{http://www.w3.org/2000/svg}"


def flags(*changes, base=SMALL):
    """The flags in `base`, with `changes` replacing those of the same name."""
    given = {word.split("=")[0] for word in map(str, changes)}
    return [word for word in base if word.split("=")[0] not in given] + list(changes)


@pytest.fixture(scope="module")
def shared(model):
    """One daemon, shared by the tests that do not change its state."""
    usual = ["--backend", "cpu", "--threads", 1, "--kv-memory", "16M", "--model", model]
    with run_daemon(BUILD / "kvserved", *usual) as daemon:
        kvctl = Kvctl(KVSERVED_SOCKET=daemon.path)
        kvctl.daemon = daemon
        yield kvctl


@pytest.fixture
def offline(tmp_path):
    return Kvctl(KVSERVED_SOCKET=tmp_path / "absent")


@pytest.fixture(scope="module")
def saved(shared, tmp_path_factory):
    """A run with every kind of cell, as it was printed and saved."""
    folder = tmp_path_factory.mktemp("saved")
    words = flags("--baselines", "--context=64,8192", "--concurrency=1,3", "--requests=3")
    text = shared("bench", *words, "-o", folder / "run.json", "--svg", folder / "run.svg").decode()
    assert shared.err == ""
    return folder, text, json.loads((folder / "run.json").read_text())


def watch(kvctl, *words, status=0, **keys):
    """Runs bench through a relay. Returns its results, and each request with its `done`."""
    with Relay(kvctl.daemon, **keys) as relay:
        results = kvctl.json("bench", "--socket", relay.path, *words, status=status)
    ends = {frame["id"]: frame for frame in relay.log if frame.get("event") in ("done", "error")}
    asked = [frame for frame in relay.log if "op" in frame and "tokens" in frame]
    return results, [request | {"done": ends.get(request["id"])} for request in asked]


def most_in_flight(samples):
    return max(sum(o["sent_ms"] <= s["sent_ms"] < o["end_ms"] for o in samples) for s in samples)


def gaps(token_ms):
    moments, counts = np.unique(token_ms, return_counts=True)
    return np.repeat(np.diff(moments) / counts[1:], counts[1:])


def assert_percentiles(cell):
    samples = cell["samples"]
    arrivals = np.array([s["arrival_ms"] for s in samples])
    for key, values in {
        "queue_ms": [s["admitted_ms"] for s in samples] - arrivals,
        "first_token_ms": [s["token_ms"][0] for s in samples] - arrivals,
        "inter_token_ms": np.concatenate([gaps(s["token_ms"]) for s in samples]),
        "end_to_end_ms": [s["end_ms"] for s in samples] - arrivals,
    }.items():
        expected = {"n": len(values), "unfinished": 0, "max": max(values, default=None)}
        for percent, least in [(50, 1), (95, 20), (99, 100)]:
            enough = len(values) >= least
            expected[f"p{percent}"] = np.percentile(values, percent) if enough else None
        assert cell[key] == pytest.approx(expected, abs=cell["duration_ms"] * 1e-7), key


@pytest.mark.parametrize("n", [1, 19, 20, 99, 100, 137])
def test_percentiles_match_numpy_and_need_enough_samples(shared, n):
    [cell] = shared.json("bench", *flags(f"--requests={n}", "--concurrency=5"))["cells"]
    samples, seconds = cell["samples"], cell["duration_ms"] / 1e3
    assert_percentiles(cell)
    assert cell["requests"] == {"done": n, "error": 0, "timeout": 0, "cut": 0}
    assert cell["duration_ms"] == max(s["end_ms"] for s in samples)
    assert most_in_flight(samples) == min(n, 5)
    n_in, n_out = (sum(s[key] for s in samples) for key in ("prompt_tokens", "max_tokens"))
    expected = {"requests": n, "prompt_tokens": n_in, "output_tokens": n_out}
    assert cell["throughput"] == pytest.approx({k: v / seconds for k, v in expected.items()})


def test_tokens_that_come_together_share_their_gap(shared):
    held = {}

    def in_fours(event):
        if event["event"] != "token":
            return [event]
        tokens = held[event["id"]] = held.get(event["id"], []) + event["tokens"]
        return [event | {"tokens": held.pop(event["id"])}] if len(tokens) % 4 == 0 else []

    results, _ = watch(shared, *flags("-wfixed", "-n32"), edit=in_fours)
    [cell] = results["cells"]
    assert cell["usage"]["output_tokens"] == 6 * 32
    assert all(s["token_ms"][0::4] == s["token_ms"][3::4] for s in cell["samples"])
    assert_percentiles(cell)


@pytest.mark.parametrize("target", ["first-token", "inter-token", "end-to-end"])
def test_goodput_counts_the_requests_within_a_target(shared, target):
    words = flags("--first-token=0", "--inter-token=0", "--requests=30", "--concurrency=10")
    [cell] = shared.json("bench", *words, f"--{target}=1ms")["cells"]
    time_of = {
        "first-token": lambda s: s["token_ms"][0] - s["arrival_ms"],
        "inter-token": lambda s: np.ptp(s["token_ms"]) / max(len(s["token_ms"]) - 1, 1),
        "end-to-end": lambda s: s["end_ms"] - s["arrival_ms"],
    }[target]
    good = [s["max_tokens"] for s in cell["samples"] if time_of(s) <= 1]
    seconds = cell["duration_ms"] / 1e3
    assert cell["goodput"] == pytest.approx(
        {
            "requests": len(good) / seconds,
            "output_tokens": sum(good) / seconds,
            "share": len(good) / 30,
        }
    )


def test_the_seed_decides_the_workload(shared):
    def work(*words):
        results, asked = watch(shared, *flags("--requests=16", "--context=256", "-n64", *words))
        usage = results["cells"][0]["usage"]
        for key in ("prompt_tokens", "output_tokens"):
            assert usage[key] == sum(request["done"]["usage"][key] for request in asked)
        return [(request["tokens"], request["done"]["tokens"]) for request in asked]

    first = work()
    assert first == work("--seed=1") != work("--seed=2")
    for lengths, most in zip(np.vectorize(len)(np.array(first, object)).T, (192, 64), strict=True):
        assert most / 8 <= min(lengths) < most / 4 and most * 7 / 8 < max(lengths) <= most
        assert np.mean(lengths) == pytest.approx(most * 9 / 16, rel=0.1)


def test_poisson_arrivals_keep_their_schedule_under_overload(shared):
    words = flags("--rate=100000", "--requests=400", "--concurrency=4", "-n1", "-wfixed")
    [cell] = shared.json("bench", *words)["cells"]
    pauses = np.sort(np.diff([s["arrival_ms"] for s in cell["samples"]]))
    distance = np.abs(1 - np.exp(-pauses / 0.01) - np.arange(399) / 399).max()
    assert distance < 1.63 / 399**0.5  # The Kolmogorov-Smirnov test, at 1%
    assert cell["rate"] == 100000 and most_in_flight(cell["samples"]) <= 4
    assert_percentiles(cell)


@pytest.mark.parametrize(("rate", "more", "n_arrivals"), [(0.02, [], 1), (6, ["--requests=6"], 6)])
def test_a_light_load_is_served_at_its_rate_and_no_faster(shared, rate, more, n_arrivals):
    words = [f"--rate={rate}", "--time=1m", "--context=64", "-n1", "--first-token=0", "--samples"]
    [cell] = shared.json("bench", *words, *more)["cells"]
    assert cell["requests"]["done"] == n_arrivals and cell["samples"][-1]["arrival_ms"] < 1000
    seconds = max(n_arrivals / rate, *(s["end_ms"] / 1000 for s in cell["samples"]))
    assert cell["goodput"]["requests"] == pytest.approx(n_arrivals / seconds, rel=1e-3)


def test_a_prefix_is_shared_only_within_its_cell(shared):
    words = flags("-wprefix", "--baseline=no-cache", "--context=136", "--concurrency=1,2")
    for _ in range(2):
        cells = shared.json("bench", *words)["cells"]
        assert [cell["baseline"] for cell in cells] == [None, "no-cache"] * 2
        assert [s["cached_tokens"] for s in cells[0]["samples"]] == [0] + [112] * 5
        assert [cell["hit_rate"] for cell in cells] == pytest.approx([5 * 112 / (6 * 128), 0] * 2)


def test_a_chat_sends_its_history_again(shared):
    words = flags("-wchat", "--context=256", "--concurrency=1", "--requests=2")
    results, asked = watch(shared, *words)
    assert [len(request["tokens"]) for request in asked] == [56, 120, 184, 248] * 2
    for before, after in itertools.pairwise(asked[:4]):
        said = before["tokens"] + before["done"]["tokens"]
        assert after["tokens"][: len(said)] == said
    cached = [request["done"]["usage"]["cached_tokens"] for request in asked]
    assert cached == [0, 48, 112, 176] * 2
    assert results["cells"][0]["hit_rate"] == pytest.approx(sum(cached[:4]) / 608)


def test_each_baseline_does_the_same_work_in_its_own_way(shared):
    results, asked = watch(shared, *flags("--baselines", "-wmixed"))
    usual, no_reuse, serial, static = cells = results["cells"]
    assert [cell["baseline"] for cell in cells] == [None, "no-reuse", "serial", "static"]
    for cell in cells[1:]:
        rates = [c["throughput"]["output_tokens"] for c in (usual, cell)]
        assert cell["usage"]["output_tokens"] == usual["usage"]["output_tokens"]
        assert cell["usage"]["prompt_tokens"] == usual["usage"]["prompt_tokens"]
        assert cell["gain"] == pytest.approx(rates[0] / rates[1])
        assert_percentiles(cell)

    # Without reuse, each token is a request of its own, for which nothing is cached.
    replies = [(request["tokens"], request["done"]["tokens"]) for request in asked]
    steps = [(p + reply[:i], [reply[i]]) for p, reply in replies[:6] for i in range(len(reply))]
    assert sorted(replies[6:-12]) == sorted(steps) and replies[-12:] == replies[:6] * 2
    assert not any(request["done"]["usage"]["cached_tokens"] for request in asked)

    assert [most_in_flight(cell["samples"]) for cell in (no_reuse, serial, static)] == [3, 1, 3]
    assert serial["samples"][2]["arrival_ms"] < serial["samples"][0]["end_ms"]
    batches = static["samples"][:3], static["samples"][3:]
    assert min(s["sent_ms"] for s in batches[1]) >= max(s["end_ms"] for s in batches[0])
    sizes = np.array([(len(p), len(reply)) for p, reply in replies[:6]]).reshape(2, 3, 2)
    assert static["padding"] == pytest.approx(1 - sizes.sum() / (3 * sizes.max(axis=1).sum()))


def test_cells_that_do_not_fit_say_why_and_pressure_must_not_fit(kvctl_for, shared, model):
    page_bytes = shared.daemon.connect().call("status")["kv"]["page_bytes"]
    kvctl = kvctl_for(model, "--kv-memory", 20 * page_bytes, "--max-seqs", 4, "--max-queue", 0)
    words = flags("-wfixed,pressure", "--context=64,128,512", "--concurrency=4,5", "-n16")
    results, asked = watch(kvctl, *words)
    cells = {(c["workload"], c["context"], c["concurrency"]): c for c in results["cells"]}
    measured = {key: cell for key, cell in cells.items() if not cell["skipped"]}
    assert list(measured) == [("fixed", 64, 4), ("pressure", 128, 4)]
    assert all(cell["requests"]["done"] == 6 for cell in measured.values())
    assert [(len(r["tokens"]), r["max_tokens"]) for r in asked[6:]] == [(64, 64)] * 6
    preemptions = sum(cell["preemptions"] for cell in measured.values())
    assert preemptions == kvctl.client.call("status")["preemptions"]
    assert "takes 4 requests at once" in cells["fixed", 64, 5]["skipped"]
    assert "needs 512 tokens of KV, and the pool holds 320" in cells["fixed", 128, 4]["skipped"]
    assert "256 tokens put no pressure on a pool of 320" in cells["pressure", 64, 4]["skipped"]
    assert "the pool holds 320" in cells["pressure", 512, 4]["skipped"]


@pytest.mark.parametrize("family", WITH_SNAPSHOTS)
def test_cells_fit_by_the_size_of_windows_and_state(kvctl_for, shared, tmp_path, family):
    folder = tiny.write_model(tmp_path / "model", WITH_SNAPSHOTS[family])
    plan = shared.daemon.connect().call("plan", model=str(folder), context=512, concurrency=3)
    kvctl = kvctl_for(folder, "--kv-memory", plan["kv_bytes"])
    words = flags("-wfixed,pressure", "--context=512", "--concurrency=3,4", "--requests=4")
    results = kvctl.json("bench", *words)
    skipped = {(c["workload"], c["concurrency"]): c["skipped"] for c in results["cells"]}
    assert [key for key, why in skipped.items() if not why] == [("fixed", 3), ("pressure", 4)]
    assert "of KV, and the pool holds" in skipped["fixed", 4]
    assert results["model"]["pool_bytes"] == plan["kv_bytes"]


def test_the_presets_and_a_run_with_nothing_to_measure(kvctl_for, model):
    def cells(*words):
        results = kvctl.json("bench", *words, status=1)
        assert "every cell was skipped; the first since the model's context is 40" in kvctl.err
        return [(c["workload"], c["context"], c["concurrency"]) for c in results["cells"]]

    kvctl = kvctl_for(model, "--context", 40)
    assert cells() == list(itertools.product(["mixed"], [256, 1024], [1, 5, 20]))
    workloads = ["mixed", "prefix", "chat", "pressure"]
    assert cells("--full") == list(
        itertools.product(workloads, [256, 1024, 4096, 16384], [1, 5, 20, 50])
    )
    assert cells("--baselines") == [("mixed", 256, 20)] * 4 + [("prefix", 256, 20)] * 2
    assert cells("--rate=1", "--rate", "2, 3", "--context=64") == [("mixed", 64, 50)] * 3


def test_without_a_count_requests_begin_in_half_of_the_time(shared):
    words = ["--context=64", "--concurrency=2", "--time=200ms", "--samples"]
    [closed] = shared.json("bench", *words)["cells"]
    assert len(closed["samples"]) >= 2 and all(s["arrival_ms"] < 100 for s in closed["samples"])
    [poisson] = shared.json("bench", *words, "--rate=200")["cells"]
    assert 80 < poisson["samples"][-1]["arrival_ms"] < 100


@pytest.mark.parametrize(
    ("limits", "outcome"), [(["--time=50ms"], "cut"), (["--time=1h", "--timeout=50ms"], "timeout")]
)
def test_requests_that_never_end_give_lower_bounds(kvctl_for, endless, tmp_path, limits, outcome):
    kvctl = kvctl_for(endless, "--threads", 1)
    words = flags("--context=200000", "--concurrency=2", "--requests=2", *limits, base=LONG)
    text = kvctl("bench", *words, "--baseline=serial", "-o", tmp_path / "run").decode()
    for cell in json.loads((tmp_path / "run").read_text())["cells"]:
        assert cell["requests"] == {"done": 0, "error": 0, "timeout": 0, "cut": 0} | {outcome: 2}
        assert cell["goodput"]["share"] == 0 and cell["inter_token_ms"]["p50"] is None
        for key in ("first_token_ms", "end_to_end_ms"):
            assert cell[key]["n"] == cell[key]["unfinished"] == 2 and cell[key]["p50"] > 49
    assert cell["queue_ms"]["unfinished"] > 0 or outcome == "timeout"
    assert text.count(" >") >= 4 and ("time ran out" in text) == (outcome == "cut")
    assert kvctl.client.call("status")["kv"]["active"] == 0


def test_errors_are_counted_and_named(shared):
    n_ends = itertools.count()

    def fail_one(event):
        if "finish" in event and next(n_ends) == 2:
            return [{"id": event["id"], "event": "error", "code": "busy", "message": "not now"}]
        return [event]

    [cell] = watch(shared, *SMALL, "--first-token=0", "--inter-token=0", edit=fail_one)[0]["cells"]
    assert cell["requests"] == {"done": 5, "error": 1, "timeout": 0, "cut": 0}
    assert (cell["first_error"], cell["end_to_end_ms"]["n"]) == ("not now", 5)
    assert cell["goodput"]["share"] == pytest.approx(5 / 6)


def test_peaks_are_the_most_that_the_daemon_reports(shared, offline, tmp_path):
    pages = iter([900, 7, 3])  # The first is from before the cell.

    def add_gpu(event):
        for model in event.get("models", []):
            event["device"] = {"name": "A <card>", "memory_bytes": 1 << 30}
            model |= {"weight_bytes": 1 << 20, "scratch_bytes": 2 << 20}
            model["kv"] |= {"active": next(pages, 1), "page_bytes": 1 << 20}
        return [event]

    results, _ = watch(shared, *SMALL, "-o", tmp_path / "run", edit=add_gpu)
    [cell] = results["cells"]
    assert (cell["peak_kv_bytes"], cell["peak_gpu_bytes"]) == (7 << 20, 10 << 20)
    assert results["machine"]["gpu"] == {"name": "A <card>", "memory_bytes": 1 << 30}
    text = offline("bench", "show", tmp_path / "run").decode()
    assert "on A <card>\n" in text and "PEAK GPU\n" in text and "7.0 MiB  10.0 MiB\n" in text


def test_it_leaves_the_users_cache_and_nothing_of_its_own(kvctl_for, shared, model):
    page_bytes = shared.daemon.connect().call("status")["kv"]["page_bytes"]
    kvctl = kvctl_for(model, "--kv-memory", 40 * page_bytes, "--kv-disk", 0)
    ask = {"tokens": tiny.random_ids("mine", 100), "max_tokens": 1}
    kvctl.client.generate(**ask)
    kvctl("bench", *flags("-wprefix,chat,mixed", "--context=128", "--concurrency=2"))
    status = kvctl.client.call("status")["kv"]
    assert status["free"] < 20 and status["active"] == status["pinned"] == 0
    assert kvctl.client.generate(**ask)["usage"]["cached_tokens"] == 96
    assert kvctl.json("session list")["sessions"] == kvctl.json("cache list")["pins"] == []


def test_ctrl_c_keeps_the_results_so_far(kvctl_for, endless, tmp_path):
    kvctl = kvctl_for(endless, "--threads", 1)
    files = ["-o", tmp_path / "run", "--svg", tmp_path / "chart"]
    with Terminal(kvctl, "bench", *LONG, "--time=1h", *files, status=-signal.SIGINT) as terminal:
        terminal.expect("1/2 fixed 64x1: 0.0s, 0 done")
        terminal.expect("\r\033[K2/2 fixed 200000x1: ")
        terminal.type("\x03")
        assert "\nfixed 64x1 " in terminal.expect("The run stopped early: interrupted.")
    results = json.loads((tmp_path / "run").read_text())
    assert (results["stopped"], len(results["cells"])) == ("interrupted", 1)
    assert ElementTree.parse(tmp_path / "chart").find(SVG + "circle") is not None


def test_losing_the_daemon_keeps_the_results_so_far(shared):
    words = flags("-wfixed", "--context=64,128")
    results, _ = watch(shared, *words, status=69, fatal=lambda r: len(r.get("tokens", [])) > 64)
    assert [cell["context"] for cell in results["cells"]] == [64]
    assert results["stopped"] == "the daemon closed the connection"


def test_the_results_record_the_set_up(shared, saved, model):
    _, _, results = saved
    status = shared.daemon.connect().call("status")
    assert results["daemon"] == {key: status.get(key) for key in results["daemon"]} | {
        "other_requests": 0
    }
    assert (results["daemon"]["backend"], results["daemon"]["threads"]) == ("cpu", 1)
    assert (results["model"]["name"], results["model"]["context"]) == (str(model), 4096)
    assert results["machine"]["cpu"] and results["machine"]["memory_bytes"] > 1 << 27
    assert results["settings"] == {
        "seed": 1,
        "max_tokens": 8,
        "requests": 3,
        "time_ms": 3600_000,
        "timeout_ms": None,
        "targets": {"first_token_ms": 2000, "inter_token_ms": 200, "end_to_end_ms": None},
    }


def test_another_model_than_the_default(shared, talker):
    results = shared.json("bench", *SMALL, "-m", talker)
    assert results["model"]["name"] == str(talker) and results["cells"][0]["requests"]["done"] == 6
    assert shared("bench", "-m", talker / "absent", status=1) == b"" and "absent" in shared.err


def test_tables_and_charts_come_from_the_saved_run(saved, offline, tmp_path):
    folder, text, results = saved
    (tmp_path / "run").write_text(json.dumps(results, indent=1), "utf-16", newline="\r\n")
    assert offline("bench", "show", tmp_path / "run", "--svg", tmp_path / "chart").decode() == text
    assert (tmp_path / "chart").read_bytes() == (folder / "run.svg").read_bytes()
    assert "\nmixed 8192x3: skipped: the model's context is 4096 tokens\n" in text
    cell = next(cell for cell in results["cells"] if cell["baseline"] == "static")
    row = next(line for line in text.splitlines() if line.startswith("mixed 64x3 static")).split()
    assert row[3:7] == ["3", "0", "0", "0"]
    assert float(row[8]) == pytest.approx(cell["throughput"]["output_tokens"], rel=0.01, abs=0.01)
    row = next(line for line in text.splitlines() if line.startswith("Continuous")).split()
    assert row[-1] == f"{100 * cell['padding']:.0f}%"


def write_run(path, results, rates):
    """Saves a run with one cell for each concurrency in `rates`, at that throughput."""
    results = copy.deepcopy(results)
    results["cells"] = [
        results["cells"][0] | {"concurrency": n, "throughput": {"output_tokens": rate}}
        for n, rate in rates.items()
    ]
    path.write_text(json.dumps(results))
    return path


def test_a_chart_is_to_scale_whatever_the_names(saved, offline, tmp_path):
    results = saved[2] | {"model": {"name": "a<b>&\x1b[2J\uffff" + "é" * 300}}
    run = write_run(tmp_path / "run", results, {20: 400, 1: 0, 5: 100})
    assert b"\x1b" not in offline("bench", "show", run, "--svg", tmp_path / "chart")
    chart = ElementTree.parse(tmp_path / "chart")
    assert any(text.text.startswith("a<b>&\ufffd[2J") for text in chart.iter(SVG + "text"))
    x, y = ([float(c.get(k)) for c in chart.findall(SVG + "circle")[1:4]] for k in ("cx", "cy"))
    assert x == sorted(x) and (y[0] - y[2]) / (y[0] - y[1]) == pytest.approx(4, rel=0.01)


def test_two_runs_are_compared(saved, offline, tmp_path):
    results = saved[2]
    old = write_run(tmp_path / "old", results, {1: 100, 5: 200, 20: 1})
    changed = results | {"daemon": results["daemon"] | {"weights": "q8_0"}}
    new = write_run(tmp_path / "new", changed, {50: 1, 5: 150, 1: 250})
    comparison = offline.json("bench", "compare", old, new, "--svg", tmp_path / "chart")
    assert comparison["differences"] == {"daemon.weights": {"old": "native", "new": "q8_0"}}
    assert [cell["throughput"]["output_tokens"] for cell in comparison["cells"]] == [
        {"old": 100, "new": 250, "ratio": 2.5},
        {"old": 200, "new": 150, "ratio": 0.75},
    ]
    assert (comparison["only_old"], comparison["only_new"]) == (["mixed 64x20"], ["mixed 64x50"])
    bars = ElementTree.parse(tmp_path / "chart").findall(SVG + "rect")[1:]
    widths = np.array([float(bar.get("width")) for bar in bars])
    assert widths / widths[0] == pytest.approx([1, 2.5, 2, 1.5], rel=0.01)

    rows = [line.split() for line in offline("bench", "compare", old, new).decode().splitlines()]
    assert ["daemon.weights", "native", "q8_0"] in rows
    assert ["mixed", "64x5", "tokens", "out/s", "200", "150", "-25.0%"] in rows
    offline("bench", "compare", old, write_run(new, results, {2: 1}), status=1)
    assert "no cell in common" in offline.err


def run_with(**changes):
    cell = {"workload": "chat", "context": 64, "concurrency": 1, "throughput": {"output_tokens": 1}}
    return json.dumps({"format": "kvserved-bench", "version": 1, "cells": [cell | changes]})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "No such file"),
        ("", "invalid JSON"),
        (run_with()[:-9], "invalid JSON at line 1"),
        ("null", "not a run that kvctl bench saved"),
        ('[{"format": "kvserved-bench"}]', "not a run that kvctl bench saved"),
        (run_with().replace('"version": 1', '"version": 2'), "version is not 1"),
        (run_with().replace('"cells"', '"rooms"'), "no array of cells"),
        (run_with().replace("[", "[null, "), "cell 1: its workload"),
        (run_with(workload="idle"), "cell 1: its workload: 'idle' is not fixed"),
        (run_with(baseline=3), "cell 1: its baseline"),
        (run_with(context="64"), "cell 1: its context is not a whole number"),
        (run_with(concurrency=0), "cell 1: its concurrency"),
        (run_with(rate=-1), "cell 1: its rate"),
        (run_with(throughput={"output_tokens": float("inf")}), "cell 1 has no throughput"),
    ],
)
def test_bad_files_are_named(offline, tmp_path, text, said):
    (tmp_path / "good").write_text(run_with())
    if text is not None:
        (tmp_path / "bad").write_text(text)
    assert offline("bench", "compare", tmp_path / "good", tmp_path / "bad", status=1) == b""
    assert str(tmp_path / "bad") in offline.err and said in offline.err


def test_a_file_with_odd_figures_shows_none_of_them(offline, tmp_path):
    odd = {"requests": [], "hit_rate": float("nan"), "peak_kv_bytes": 1e300, "queue_ms": "soon"}
    (tmp_path / "run").write_text(run_with(**odd, first_token_ms={"p50": 0}))
    for words in (["show"], ["compare", tmp_path / "run"]):
        text = offline("bench", *words, tmp_path / "run", "--svg", tmp_path / "chart")
        assert b"chat 64x1" in text
        for shown in (text, (tmp_path / "chart").read_bytes()):
            assert b"nan" not in shown and b"inf" not in shown


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--context=63"], 2, "--context: '63' is not a whole number from 64"),
        (["--context=256,"], 2, "--context: ''"),
        (["--concurrency=1,2", "--concurrency=2"], 2, "'2' is there twice"),
        (["--concurrency=1,2,3,4,5,6,7,8,9"], 2, "at most 8 values"),
        (["-wchatty"], 2, "not fixed, mixed, prefix, chat or pressure"),
        (["--rate=0"], 2, "--rate"),
        (["--rate=nan"], 2, "--rate"),
        (["--baseline=slow"], 2, "no-reuse, serial, static or no-cache"),
        (["--baseline=no-cache", "-wmixed"], 2, "no baseline suits"),
        (["--baseline=static", "--concurrency=1"], 2, "no baseline suits"),
        (["--time=0"], 2, "--time"),
        (["--time=2d"], 2, "at most a day"),
        (["--first-token=soon"], 2, "--first-token: 'soon' is not a duration"),
        (["--requests=0"], 2, "--requests"),
        (["-n0"], 2, "--max-tokens"),
        (["run.json"], 2, "'run.json' is not show or compare"),
        (["show"], 2, "show takes one file"),
        (["compare", "a"], 2, "compare takes two files"),
        (["show", "a", "--full"], 2, "--full: it is for a new run"),
        (["-o", "a", "--svg", "a"], 2, "the file of --output"),
        (["-o", "-"], 2, "the name of a file"),
        (["-o", "absent/run.json"], 1, "cannot write absent/run.json: No such file"),
        (["--svg", "."], 1, "Is a directory"),
        (["-o", "run.json"], 69, "is the daemon running?"),
    ],
)
def test_mistakes_are_found_before_any_work(offline, tmp_path, words, status, said):
    assert offline("bench", *words, status=status, cwd=tmp_path) == b""
    assert said in offline.err and not any(tmp_path.iterdir())


def test_a_full_disk_does_not_lose_the_table(saved, offline):
    folder, text, _ = saved
    assert offline("bench", "show", folder / "run.json", "-o/dev/full", status=1).decode() == text
    assert "No space left" in offline.err
