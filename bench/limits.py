"""The machine's limits, and the share of them that a rate of tokens stands for."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from gguf import GGUFReader

from bench.work import Rates, Work

BENCH = Path(__file__).parent


class Limits(NamedTuple):
    """A second, over all the threads."""

    bytes_read: float
    byte_products: float
    float_products: float


def measure_limits(threads: int) -> Limits:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/limits"
        flags = ["-O2", "-march=native", "-D_GNU_SOURCE", "-pthread", f"-I{BENCH.parent}"]
        subprocess.run(["cc", *flags, str(BENCH / "limits.c"), "-o", program], check=True)
        return Limits(*map(float, subprocess.check_output([program, str(threads)]).split()))


class Demands:
    """What a token needs of a file with tied embeddings and an f16 cache."""

    def __init__(self, path: Path) -> None:
        tensors = {tensor.name: tensor for tensor in GGUFReader(path).tensors}

        def rows(suffix: str) -> int:
            return sum(int(t.shape[1]) for name, t in tensors.items() if name.endswith(suffix))

        self.weight_bytes = sum(int(tensor.n_bytes) for tensor in tensors.values())
        self.head = int(tensors["token_embd.weight"].n_elements)
        self.body = sum(int(t.n_elements) for t in tensors.values()) - self.head
        self.products_per_key = 2 * rows("attn_q.weight")
        self.bytes_per_key = 2 * 2 * rows("attn_k.weight")

    def describe(self, work: Work, rates: Rates, limits: Limits) -> str:
        def arithmetic(n_weights: int, n_keys: float) -> float:
            attention = n_keys * self.products_per_key / limits.float_products
            return n_weights / limits.byte_products + attention

        n_keys = work.n_in + work.n_out / 2
        token_bytes = self.weight_bytes / work.streams + n_keys * self.bytes_per_key
        return (
            f"prefill at {rates.prefill * arithmetic(self.body, work.n_in / 2):.0%} of arithmetic; "
            f"decode at {rates.decode * token_bytes / limits.bytes_read:.0%} of bandwidth and "
            f"{rates.decode * arithmetic(self.body + self.head, n_keys):.0%} of arithmetic"
        )
