"""Measures the decode speed that constrained decoding costs, by its token masks.

The model has random 4-bit weights in the shape of Qwen2.5-0.5B. VOCAB is a tiktoken file, such as
Qwen's qwen.tiktoken.

Run from the top of the source: python3 -m bench.masks VOCAB
"""

import argparse
import base64
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tests.support.daemon import Client, run_daemon
from tests.support.tiny import spell

N_LAYERS, WIDTH, MLP_WIDTH, N_HEADS, N_KV_HEADS = 24, 896, 4864, 14, 2
N_TOKENS = 96

# No reply to these schemas can end within N_TOKENS. A string of bounded length is the worst case,
# since it needs a new mask at every token.
RECORD = {
    "properties": {
        "name": {"type": "string", "maxLength": 24},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "kind": {"enum": ["person", "place", "thing"]},
        "score": {"type": "number"},
    },
    "required": ["name", "age", "kind"],
}
SCHEMAS: dict[str, dict[str, Any]] = {
    "records": {"items": RECORD, "minItems": 999},
    "limited string": {"minLength": 9999, "maxLength": 99999},
    "any values": {"minItems": 999},
}


def add_matrix(writer: gguf.GGUFWriter, name: str, n_rows: int, n_columns: int) -> None:
    kind = gguf.GGMLQuantizationType.Q4_0
    block, size = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(list(name.encode()))
    blocks = rng.integers(256, size=(n_rows * n_columns // block, size), dtype=np.uint8)
    blocks[:, :2] = rng.choice([-4e-3, 4e-3], (len(blocks), 1)).astype(np.float16).view(np.uint8)
    writer.add_tensor(f"{name}.weight", blocks.reshape(n_rows, -1), raw_dtype=kind)


def write_model(path: Path, vocab: Path) -> int:
    """Returns the size of the vocabulary."""
    tokens = [spell(base64.b64decode(line.split()[0])) for line in vocab.read_text().splitlines()]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_merges(["t a"])  # Only the short prompt is tokenised.
    writer.add_block_count(N_LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(MLP_WIDTH)
    writer.add_head_count(N_HEADS)
    writer.add_head_count_kv(N_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    n_vocab, kv = len(tokens), WIDTH // N_HEADS * N_KV_HEADS
    rows = {"attn_q": WIDTH, "attn_k": kv, "attn_v": kv, "attn_output": WIDTH}
    add_matrix(writer, "token_embd", n_vocab, WIDTH)
    for i in range(N_LAYERS):
        for name, n_rows in (rows | {"ffn_gate": MLP_WIDTH, "ffn_up": MLP_WIDTH}).items():
            add_matrix(writer, f"blk.{i}.{name}", n_rows, WIDTH)
        add_matrix(writer, f"blk.{i}.ffn_down", WIDTH, MLP_WIDTH)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{i}.{name}.weight", np.ones(WIDTH, np.float32))
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return n_vocab


def rate(client: Client, n_streams: int, keys: dict[str, Any]) -> float:
    """Tokens per second. Decoding is greedy, because a mask would make sampling cheaper."""
    ask = {"temperature": 0, "max_tokens": N_TOKENS, **keys}
    start = time.perf_counter()
    results = client.generate_all([ask | {"prompt": f"{number}:"} for number in range(n_streams)])
    if any(result.get("finish") != "length" for result in results):
        raise SystemExit(f"a reply ended early: {results}")
    return n_streams * N_TOKENS / (time.perf_counter() - start)


def compare(client: Client, name: str, n_streams: int, n_rounds: int) -> None:
    """Alternates unconstrained and constrained runs, and swaps their order every round."""
    modes: list[dict[str, Any]] = [{"ignore_eos": True}, {"schema": SCHEMAS[name]}]
    rates: list[list[float]] = [[], []]
    for number in range(n_rounds):
        for mode in (number % 2, 1 - number % 2):
            rates[mode].append(rate(client, n_streams, modes[mode]))
    costs = [100 * (1 - masked / free) for free, masked in zip(*rates, strict=True)]
    print(
        f"{name:15} {n_streams:2} at once: {statistics.median(rates[0]):6.1f} tokens a second; "
        f"masks cost {statistics.median(costs):4.1f}% ({min(costs):.1f} to {max(costs):.1f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocab", type=Path)
    parser.add_argument("--kvserved", type=Path, default=Path("build/kvserved"))
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        print(f"{write_model(path, args.vocab)} tokens in the vocabulary")
        flags = ["--model", path, "--backend", args.backend, "--speculate", "off"]
        with run_daemon(args.kvserved, *flags) as daemon:
            client = daemon.connect()
            for label, keys in [("the load", {}), ("the first mask", {"choice": ["a"]})]:
                timing = client.generate(prompt="a", max_tokens=1, **keys)["timing"]
                print(f"{label} held a request for {timing['queue_ms']:.0f} ms")
            for n_streams in args.streams:
                for name in SCHEMAS:
                    compare(client, name, n_streams, args.rounds)


if __name__ == "__main__":
    main()
