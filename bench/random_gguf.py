"""Writes a GGUF file of random weights in the shape of a published model.

Run from the top of the source: python3 -m bench.random_gguf FILE [SHAPE]

SHAPE is llama3.2-1b (the default) or qwen3.5-0.8b, at Q4_K_M; or smollm2-1.7b, at IQ4_XS.
"""

import dataclasses
import sys

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

# Where a block's f16 scales lie, and values for them that give zero-mean weights of about 0.02.
SCALES = {
    Kind.Q4_K: (slice(0, 4), [1e-4, 7.5e-4]),
    Kind.Q6_K: (slice(-2, None), [1.5e-5]),
    Kind.IQ4_XS: (slice(0, 2), [1.5e-5]),
}


@dataclasses.dataclass(frozen=True)
class Shape:
    architecture: str
    n_layers: int
    width: int
    mlp_width: int
    n_heads: int
    n_kv_heads: int
    head_dim: int
    rope_dim: int
    n_vocab: int
    kind: Kind = Kind.Q4_K  # of most matrices

    @property
    def is_hybrid(self) -> bool:
        return self.architecture == "qwen35"


SHAPES = {
    "llama3.2-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 64, 128256),
    "qwen3.5-0.8b": Shape("qwen35", 24, 1024, 3584, 8, 2, 256, 64, 248320),
    "smollm2-1.7b": Shape("llama", 24, 2048, 8192, 32, 32, 64, 64, 49152, Kind.IQ4_XS),
}
# Of the hybrid: every fourth layer is attention, and the others are Gated DeltaNet.
ATTENTION_INTERVAL, N_DELTA_HEADS, DELTA_DIM, N_TAPS = 4, 16, 128, 4
DELTA_WIDTH = N_DELTA_HEADS * DELTA_DIM


def add_matrix(writer: gguf.GGUFWriter, name: str, shape: tuple[int, int], kind: Kind) -> None:
    block, size = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(list(name.encode()))
    blocks = rng.integers(256, size=(shape[0] * shape[1] // block, size), dtype=np.uint8)
    place, scales = SCALES[kind]
    blocks[:, place] = np.array(scales, np.float16).view(np.uint8)
    writer.add_tensor(f"{name}.weight", blocks.reshape(shape[0], -1), raw_dtype=kind)


def add_norm(writer: gguf.GGUFWriter, name: str, size: int) -> None:
    writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))


def add_attention(writer: gguf.GGUFWriter, s: Shape, block: str, finer: Kind) -> None:
    n_q, n_kv = s.n_heads * s.head_dim, s.n_kv_heads * s.head_dim
    add_matrix(writer, f"{block}.attn_q", (2 * n_q if s.is_hybrid else n_q, s.width), s.kind)
    add_matrix(writer, f"{block}.attn_k", (n_kv, s.width), s.kind)
    add_matrix(writer, f"{block}.attn_v", (n_kv, s.width), finer)
    add_matrix(writer, f"{block}.attn_output", (s.width, n_q), s.kind)
    if s.is_hybrid:
        add_norm(writer, f"{block}.attn_q_norm", s.head_dim)
        add_norm(writer, f"{block}.attn_k_norm", s.head_dim)


def add_delta_net(writer: gguf.GGUFWriter, s: Shape, block: str, finer: Kind) -> None:
    add_matrix(writer, f"{block}.attn_qkv", (3 * DELTA_WIDTH, s.width), finer)
    add_matrix(writer, f"{block}.attn_gate", (DELTA_WIDTH, s.width), s.kind)
    add_matrix(writer, f"{block}.ssm_alpha", (N_DELTA_HEADS, s.width), s.kind)
    add_matrix(writer, f"{block}.ssm_beta", (N_DELTA_HEADS, s.width), s.kind)
    taps = np.random.default_rng(0).uniform(-1, 1, (3 * DELTA_WIDTH, N_TAPS))
    writer.add_tensor(f"{block}.ssm_conv1d.weight", taps.astype(np.float32))
    writer.add_tensor(f"{block}.ssm_a", -np.geomspace(1e-3, 1, N_DELTA_HEADS, dtype=np.float32))
    writer.add_tensor(f"{block}.ssm_dt.bias", np.zeros(N_DELTA_HEADS, np.float32))
    add_norm(writer, f"{block}.ssm_norm", DELTA_DIM)
    add_matrix(writer, f"{block}.ssm_out", (s.width, DELTA_WIDTH), s.kind)


def add_layer(writer: gguf.GGUFWriter, s: Shape, i: int) -> None:
    # Q4_K_M uses Q6_K in the first and last eighths of the layers, and in every third between.
    eighth, block = s.n_layers // 8, f"blk.{i}"
    is_favoured = i < eighth or i >= 7 * eighth or (i - eighth) % 3 == 2
    finer = Kind.Q6_K if is_favoured and s.kind == Kind.Q4_K else s.kind
    for name in ("attn_norm", "post_attention_norm" if s.is_hybrid else "ffn_norm"):
        add_norm(writer, f"{block}.{name}", s.width)
    is_recurrent = s.is_hybrid and (i + 1) % ATTENTION_INTERVAL != 0
    (add_delta_net if is_recurrent else add_attention)(writer, s, block, finer)
    add_matrix(writer, f"{block}.ffn_gate", (s.mlp_width, s.width), s.kind)
    add_matrix(writer, f"{block}.ffn_up", (s.mlp_width, s.width), s.kind)
    add_matrix(writer, f"{block}.ffn_down", (s.width, s.mlp_width), finer)


def add_tokenizer(writer: gguf.GGUFWriter, n_vocab: int) -> None:
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    types = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    n_words = n_vocab - len(tokens)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"▁w{i}" for i in range(n_words)])
    writer.add_token_types(types + [gguf.TokenType.NORMAL] * n_words)
    writer.add_token_scores([-float(i) for i in range(n_vocab)])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def add_keys(writer: gguf.GGUFWriter, s: Shape) -> None:
    writer.add_block_count(s.n_layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.mlp_width)
    writer.add_head_count(s.n_heads)
    writer.add_head_count_kv(s.n_kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(s.rope_dim)
    writer.add_rope_freq_base(5e5)
    mixes = gguf.LlamaFileType
    writer.add_file_type(mixes.MOSTLY_Q4_K_M if s.kind == Kind.Q4_K else mixes.MOSTLY_IQ4_XS)
    if s.is_hybrid:
        writer.add_key_length(s.head_dim)
        writer.add_value_length(s.head_dim)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_full_attention_interval(ATTENTION_INTERVAL)
        writer.add_ssm_conv_kernel(N_TAPS)
        writer.add_ssm_state_size(DELTA_DIM)
        writer.add_ssm_group_count(N_DELTA_HEADS)
        writer.add_ssm_time_step_rank(N_DELTA_HEADS)
        writer.add_ssm_inner_size(DELTA_WIDTH)


def main() -> None:
    name = sys.argv[2] if len(sys.argv) == 3 else "llama3.2-1b"
    if len(sys.argv) not in (2, 3) or name not in SHAPES:
        sys.exit(__doc__)
    shape = SHAPES[name]
    writer = gguf.GGUFWriter(sys.argv[1], shape.architecture)
    add_keys(writer, shape)
    add_tokenizer(writer, shape.n_vocab)
    add_matrix(writer, "token_embd", (shape.n_vocab, shape.width), Kind.Q6_K)
    for i in range(shape.n_layers):
        add_layer(writer, shape, i)
    add_norm(writer, "output_norm", shape.width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
