"""Writes a GGUF file of random Q4_K_M weights in the shape of a published model.

Run from the top of the source: python3 -m bench.random_gguf FILE [llama3.2-1b | qwen3.5-0.8b]
"""

import dataclasses
import sys

import gguf
import numpy as np

Q4_K, Q6_K = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K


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

    @property
    def is_hybrid(self) -> bool:
        return self.architecture == "qwen35"


SHAPES = {
    "llama3.2-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 64, 128256),
    "qwen3.5-0.8b": Shape("qwen35", 24, 1024, 3584, 8, 2, 256, 64, 248320),
}
# Of the hybrid: every fourth layer is attention, and the others are Gated DeltaNet.
ATTENTION_INTERVAL, N_DELTA_HEADS, DELTA_DIM, N_TAPS = 4, 16, 128, 4
DELTA_WIDTH = N_DELTA_HEADS * DELTA_DIM


def add_matrix(writer: gguf.GGUFWriter, name: str, shape: tuple[int, int], is_q6_k: bool) -> None:
    """Adds random quantised blocks, with scales that give zero-mean values of size about 0.02."""
    kind = Q6_K if is_q6_k else Q4_K
    block, size = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(list(name.encode()))
    blocks = rng.integers(256, size=(shape[0] * shape[1] // block, size), dtype=np.uint8)
    if is_q6_k:
        blocks[:, -2:] = np.array([1.5e-5], np.float16).view(np.uint8)
    else:
        blocks[:, :4] = np.array([1e-4, 7.5e-4], np.float16).view(np.uint8)
    writer.add_tensor(f"{name}.weight", blocks.reshape(shape[0], -1), raw_dtype=kind)


def add_norm(writer: gguf.GGUFWriter, name: str, size: int) -> None:
    writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))


def add_attention(writer: gguf.GGUFWriter, s: Shape, block: str, is_q6_k: bool) -> None:
    n_q, n_kv = s.n_heads * s.head_dim, s.n_kv_heads * s.head_dim
    add_matrix(writer, f"{block}.attn_q", (2 * n_q if s.is_hybrid else n_q, s.width), False)
    add_matrix(writer, f"{block}.attn_k", (n_kv, s.width), False)
    add_matrix(writer, f"{block}.attn_v", (n_kv, s.width), is_q6_k)
    add_matrix(writer, f"{block}.attn_output", (s.width, n_q), False)
    if s.is_hybrid:
        add_norm(writer, f"{block}.attn_q_norm", s.head_dim)
        add_norm(writer, f"{block}.attn_k_norm", s.head_dim)


def add_delta_net(writer: gguf.GGUFWriter, s: Shape, block: str, is_q6_k: bool) -> None:
    add_matrix(writer, f"{block}.attn_qkv", (3 * DELTA_WIDTH, s.width), is_q6_k)
    add_matrix(writer, f"{block}.attn_gate", (DELTA_WIDTH, s.width), False)
    add_matrix(writer, f"{block}.ssm_alpha", (N_DELTA_HEADS, s.width), False)
    add_matrix(writer, f"{block}.ssm_beta", (N_DELTA_HEADS, s.width), False)
    taps = np.random.default_rng(0).uniform(-1, 1, (3 * DELTA_WIDTH, N_TAPS))
    writer.add_tensor(f"{block}.ssm_conv1d.weight", taps.astype(np.float32))
    writer.add_tensor(f"{block}.ssm_a", -np.geomspace(1e-3, 1, N_DELTA_HEADS, dtype=np.float32))
    writer.add_tensor(f"{block}.ssm_dt.bias", np.zeros(N_DELTA_HEADS, np.float32))
    add_norm(writer, f"{block}.ssm_norm", DELTA_DIM)
    add_matrix(writer, f"{block}.ssm_out", (s.width, DELTA_WIDTH), False)


def add_layer(writer: gguf.GGUFWriter, s: Shape, i: int) -> None:
    # Q4_K_M uses Q6_K in the first and last eighths of the layers, and in every third between.
    eighth, block = s.n_layers // 8, f"blk.{i}"
    is_q6_k = i < eighth or i >= 7 * eighth or (i - eighth) % 3 == 2
    for name in ("attn_norm", "post_attention_norm" if s.is_hybrid else "ffn_norm"):
        add_norm(writer, f"{block}.{name}", s.width)
    is_recurrent = s.is_hybrid and (i + 1) % ATTENTION_INTERVAL != 0
    (add_delta_net if is_recurrent else add_attention)(writer, s, block, is_q6_k)
    add_matrix(writer, f"{block}.ffn_gate", (s.mlp_width, s.width), False)
    add_matrix(writer, f"{block}.ffn_up", (s.mlp_width, s.width), False)
    add_matrix(writer, f"{block}.ffn_down", (s.width, s.mlp_width), is_q6_k)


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
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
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
    add_matrix(writer, "token_embd", (shape.n_vocab, shape.width), True)
    for i in range(shape.n_layers):
        add_layer(writer, shape, i)
    add_norm(writer, "output_norm", shape.width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
