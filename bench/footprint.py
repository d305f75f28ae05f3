"""Measures start-up time, peak memory, idle CPU time, and the latency that kvctl adds.

Run from the top of the source: python3 -m bench.footprint --help
"""

import argparse
import random
import statistics
import subprocess
import time
from pathlib import Path

from bench.work import prompt
from tests.support.daemon import Client, Daemon, run_daemon

IDLE_S = 10
N_STARTS = 9
MB = 1e6


def measure_start_up(kvserved: Path, flags: list[str]) -> None:
    times = []
    for _ in range(N_STARTS):
        start = time.perf_counter()
        with run_daemon(kvserved, *flags) as daemon:
            daemon.connect().generate(tokens=prompt(random.Random(0), 8), max_tokens=1)
            times.append(time.perf_counter() - start)
    spread = f"{min(times):.2f} to {max(times):.2f}"
    print(f"start to first token: {statistics.median(times):.2f} s ({spread})", flush=True)


def measure_memory(daemon: Daemon, client: Client, rng: random.Random) -> None:
    client.generate_all(
        [{"tokens": prompt(rng, 128), "max_tokens": 64, "ignore_eos": True} for _ in range(16)]
    )
    model = client.call("status")["models"][0]
    weights, kv = model["weight_bytes"], model["kv"]["committed_bytes"]
    print(
        f"peak memory: {daemon.memory_bytes('VmHWM') / MB:.0f} MB, with {weights / MB:.0f} MB of"
        f" weights and {kv / MB:.0f} MB of KV"
    )


def measure_idle_cpu(daemon: Daemon) -> None:
    time.sleep(0.1)
    before = daemon.cpu_ns()
    time.sleep(IDLE_S)
    print(f"CPU while idle for {IDLE_S} s: {daemon.cpu_ns() - before} ns")


def measure_kvctl_overhead(kvctl: Path, daemon: Daemon, client: Client) -> None:
    """Alternates the same one-token request between a new kvctl process and an open connection."""
    command = [str(kvctl), "gen", "--socket", str(daemon.path), "-n", "1"]
    added = []
    for _ in range(100):
        start = time.perf_counter()
        subprocess.run(command, input=b"Hello\n", capture_output=True, check=True)
        middle = time.perf_counter()
        client.generate(messages=[{"role": "user", "content": "Hello"}], max_tokens=1)
        added.append((middle - start) - (time.perf_counter() - middle))
    print(f"kvctl gen adds: {statistics.median(added) * 1e3:.1f} ms (median of {len(added)})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="q8_0")
    args = parser.parse_args()

    flags = ["--model", args.model, "--weights", args.weights]
    measure_start_up(args.build / "kvserved", flags)
    with run_daemon(args.build / "kvserved", *flags) as daemon:
        client = daemon.connect()
        measure_memory(daemon, client, random.Random(0))
        measure_idle_cpu(daemon)
        measure_kvctl_overhead(args.build / "kvctl", daemon, client)


if __name__ == "__main__":
    main()
