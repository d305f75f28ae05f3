"""A roofline model: the machine's peak rates, and the share of them that a token rate uses."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from gguf import GGUFReader

from bench.work import Rates, Work

BENCH = Path(__file__).parent


class Limits(NamedTuple):
    """Peak rates per second, summed over the threads. A madd is a multiply-add."""

    bytes_read: float
    int8_madds: float
    float_madds: float


def measure_limits(threads: int) -> Limits:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/limits"
        flags = ["-O2", "-march=native", "-D_GNU_SOURCE", "-pthread", f"-I{BENCH.parent}"]
        subprocess.run(["cc", *flags, str(BENCH / "limits.c"), "-o", program], check=True)
        return Limits(*map(float, subprocess.check_output([program, str(threads)]).split()))


class TokenCost:
    """The memory traffic and arithmetic of one token.

    Assumes tied embeddings, an f16 cache and uniform routing, and leaves out recurrent state.
    """

    def __init__(self, path: Path) -> None:
        reader = GGUFReader(path)
        tensors = {tensor.name: tensor for tensor in reader.tensors}
        experts = [tensor for name, tensor in tensors.items() if "_exps." in name]

        def total(suffix: str, axis: int) -> int:
            return sum(int(t.shape[axis]) for name, t in tensors.items() if name.endswith(suffix))

        def count(key: str) -> int:
            architecture = reader.fields["general.architecture"].contents()
            return int(reader.fields[f"{architecture}.{key}"].contents())

        self.unused_share = 1 - count("expert_used_count") / count("expert_count") if experts else 0
        self.weight_bytes = sum(int(tensor.n_bytes) for tensor in tensors.values())
        self.expert_bytes = sum(int(tensor.n_bytes) for tensor in experts)
        self.n_head_weights = int(tensors["token_embd.weight"].n_elements)
        n_weights = sum(int(tensor.n_elements) for tensor in tensors.values())
        n_unused = round(self.unused_share * sum(int(tensor.n_elements) for tensor in experts))
        self.n_layer_weights = n_weights - self.n_head_weights - n_unused
        self.madds_per_key = 2 * total("attn_output.weight", 0)
        self.bytes_per_key = 2 * 2 * total("attn_k.weight", 1)

    def describe(self, work: Work, rates: Rates, limits: Limits) -> str:
        def compute_s(n_weights: int, n_keys: float) -> float:
            attention = n_keys * self.madds_per_key / limits.float_madds
            return n_weights / limits.int8_madds + attention

        n_keys = work.n_in + work.n_out / 2
        step_bytes = self.weight_bytes - self.expert_bytes * self.unused_share**work.streams
        token_bytes = step_bytes / work.streams + n_keys * self.bytes_per_key
        prefill_s = compute_s(self.n_layer_weights, work.n_in / 2)
        decode_s = compute_s(self.n_layer_weights + self.n_head_weights, n_keys)
        return (
            f"prefill at {rates.prefill * prefill_s:.0%} of arithmetic; "
            f"decode at {rates.decode * token_bytes / limits.bytes_read:.0%} of bandwidth and "
            f"{rates.decode * decode_s:.0%} of arithmetic"
        )
