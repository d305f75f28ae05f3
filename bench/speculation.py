"""Measures decode speed with and without prompt-lookup speculation, on code edits and prose.

Run from the top of the source: python3 -m bench.speculation --help
"""

import argparse
import contextlib
import statistics
from pathlib import Path
from typing import Any

from tests.support.daemon import Client, Event, run_daemon

Request = dict[str, Any]

FILE = '''\
import csv
import sys
from collections import defaultdict


def read_orders(path):
    """Yields the customer and the amount of each paid order."""
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if row["status"] == "paid":
                yield row["customer"], float(row["amount"])


def summarise(orders):
    totals = defaultdict(float)
    for customer, amount in orders:
        totals[customer] += amount
    return sorted(totals.items(), key=lambda item: item[1], reverse=True)


def main():
    if len(sys.argv) != 2:
        sys.exit("usage: report.py ORDERS.csv")
    for customer, total in summarise(read_orders(sys.argv[1]))[:10]:
        print(f"{customer:30} {total:10.2f}")


if __name__ == "__main__":
    main()
'''


def chat(text: str, temperature: float, max_tokens: int) -> Request:
    messages = [{"role": "user", "content": text}]
    return {"messages": messages, "temperature": temperature, "max_tokens": max_tokens}


# A small model seldom makes an edit when asked, so the prompt starts the edit for it.
EDIT_START = FILE[: FILE.index("read_orders")] + "load_orders"
EDIT = (
    f"```python\n{FILE}```\n\nWith read_orders renamed to load_orders:\n\n```python\n{EDIT_START}"
)
REWRITE = "Rewrite this file with the function summarise renamed to rank_customers."
CASES: dict[str, Request] = {
    "small edit": {"prompt": EDIT, "temperature": 0, "max_tokens": 300, "stop": ["```"]},
    "rewrite in a chat": chat(f"```python\n{FILE}```\n\n{REWRITE} Change nothing else.", 0, 300),
    "prose, greedy": chat("Write a short story about a lighthouse keeper.", 0, 200),
    "prose, sampled": chat("Why did the Roman Empire fall?", 0.8, 200),
}


def decode_rate(result: Event) -> float:
    ms: float = result["timing"]["total_ms"] - result["timing"]["first_token_ms"]
    return (len(result["tokens"]) - 1) * 1e3 / ms


def compare(clients: dict[str, Client], case: Request, n_rounds: int) -> dict[str, list[Event]]:
    """Alternates the two daemons, swapping their order every round. Their replies must be equal."""
    results: dict[str, list[Event]] = {mode: [] for mode in clients}
    for number in range(n_rounds):
        for mode in sorted(clients, reverse=number % 2 == 1):
            results[mode].append(clients[mode].generate(**case, seed=1, cache=False))
    if len({tuple(result["tokens"]) for own in results.values() for result in own}) > 1:
        raise SystemExit(f"the replies differ: {results}")
    return results


def report(name: str, results: dict[str, list[Event]]) -> None:
    counts = [
        statistics.median(result["usage"].get(f"{kind}_tokens", 0) for result in results["auto"])
        for kind in ("output", "drafted", "accepted")
    ]
    print("\n{}: {:.0f} tokens out, {:.0f} drafted, {:.0f} accepted".format(name, *counts))
    medians = {}
    for mode, own in results.items():
        rates = [decode_rate(result) for result in own]
        medians[mode] = statistics.median(rates)
        spread = f"({min(rates):.1f} to {max(rates):.1f})"
        print(f"  --speculate {mode:4} {medians[mode]:7.1f} tokens a second {spread}")
    print(f"  {medians['auto'] / medians['off']:.2f}x, with the same reply")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvserved", type=Path, default=Path("build/kvserved"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="q8_0")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--show", action="store_true", help="print the replies too")
    args = parser.parse_args()

    flags = ["--model", args.model, "--weights", args.weights, "--threads", args.threads]
    flags += ["--backend", "cpu", "--speculate"]
    with contextlib.ExitStack() as stack:
        clients = {
            mode: stack.enter_context(run_daemon(args.kvserved, *flags, mode)).connect()
            for mode in ("off", "auto")
        }
        for name, case in CASES.items():
            results = compare(clients, case, args.rounds)
            report(name, results)
            if args.show:
                print(results["auto"][0]["text"])


if __name__ == "__main__":
    main()
