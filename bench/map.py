"""Compares `kvctl map` with a loop of `kvctl gen --no-cache` on the same prompts.

Run from the top of the source: python3 -m bench.map --help
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from bench.sessions import WORDS
from tests.support.daemon import Daemon, run_daemon

INSTRUCTION_TOKENS, LINE_TOKENS = 200, 10
TARGET_SPEEDUP = 7


class Bench:
    def __init__(self, build: Path, daemon: Daemon, n_lines: int) -> None:
        self.kvctl: list[Path | str] = [build / "kvctl", "--socket", daemon.path]
        self.client = daemon.connect()
        self.rng = random.Random(0)
        self.instruction = self.text(INSTRUCTION_TOKENS)
        self.lines = [self.text(LINE_TOKENS) for _ in range(n_lines)]

    def text(self, n_tokens: int) -> str:
        """Random words, drawn again until they are exactly `n_tokens` tokens."""
        for _ in range(1000):
            text = " ".join(self.rng.choices(WORDS, k=n_tokens))
            if self.client.call("tokenize", text=text)["count"] == n_tokens:
                return text
        raise RuntimeError("this model's tokenizer splits the benchmark's words")

    def run(self, *words: str, stdin: str) -> list[dict[str, Any]]:
        command = [*self.kvctl, *words, "--max-tokens=1", "--temperature=0", "--logprobs", "--json"]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def map(self) -> list[dict[str, Any]]:
        return self.run("map", self.instruction, stdin="\n".join(self.lines))

    def loop(self) -> list[dict[str, Any]]:
        prompts = [f"{self.instruction}\n\n{line}" for line in self.lines]
        return [self.run("gen", "--no-cache", stdin=prompt)[0] for prompt in prompts]

    def run_round(self) -> float:
        """Times the loop and then map, each from an empty cache, and returns map's speed-up.

        Their logprobs must be equal, which shows that they ran the same prompts.
        """
        seconds, answers = [], []
        for name, way in (("loop", self.loop), ("map", self.map)):
            self.client.call("cache_clear")
            start = time.perf_counter()
            results = way()
            seconds.append(time.perf_counter() - start)
            answers.append([(r["text"], r["tokens"], r["logprobs"]) for r in results])
            computed = sum(
                r["usage"]["prompt_tokens"] - r["usage"]["cached_tokens"] for r in results
            )
            print(f"  {name} {seconds[-1]:6.2f} s, {computed:5} tokens computed;", end="")
        if answers[0] != answers[1]:
            raise RuntimeError("map's answers are not those of gen")
        print(f"  {seconds[0] / seconds[1]:.1f}x", flush=True)
        return seconds[0] / seconds[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="native")
    parser.add_argument("--lines", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    flags = ["--model", args.model, "--weights", args.weights, "--backend", "cpu"]
    with run_daemon(args.build / "kvserved", *flags) as daemon:
        bench = Bench(args.build, daemon, args.lines)
        bench.run("gen", "--no-cache", stdin=bench.instruction)
        print(f"{args.lines} lines of {LINE_TOKENS} tokens, after {INSTRUCTION_TOKENS}:")
        ratio = statistics.median(bench.run_round() for _ in range(args.rounds))
    print(f"map is {ratio:.1f}x as fast, with identical answers; the target is {TARGET_SPEEDUP}x")


if __name__ == "__main__":
    main()
