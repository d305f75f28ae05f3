"""Writes a GGUF file of random Q4_K_M weights in the shape of Llama-3.2-1B.

Run from the top of the source: python3 -m bench.random_gguf FILE
"""

import sys

import gguf
import numpy as np

N_LAYERS, WIDTH, MLP_WIDTH, N_HEADS, N_KV_HEADS, N_VOCAB = 16, 2048, 8192, 32, 8, 128256
HEAD_DIM = WIDTH // N_HEADS
Q4_K, Q6_K = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K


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


def add_layer(writer: gguf.GGUFWriter, i: int) -> None:
    # Q4_K_M uses Q6_K in the first and last eighths of the layers, and in every third between.
    eighth = N_LAYERS // 8
    is_q6_k = i < eighth or i >= 7 * eighth or (i - eighth) % 3 == 2
    for name in ("attn_norm", "ffn_norm"):
        writer.add_tensor(f"blk.{i}.{name}.weight", np.ones(WIDTH, np.float32))
    add_matrix(writer, f"blk.{i}.attn_q", (WIDTH, WIDTH), False)
    add_matrix(writer, f"blk.{i}.attn_k", (N_KV_HEADS * HEAD_DIM, WIDTH), False)
    add_matrix(writer, f"blk.{i}.attn_v", (N_KV_HEADS * HEAD_DIM, WIDTH), is_q6_k)
    add_matrix(writer, f"blk.{i}.attn_output", (WIDTH, WIDTH), False)
    add_matrix(writer, f"blk.{i}.ffn_gate", (MLP_WIDTH, WIDTH), False)
    add_matrix(writer, f"blk.{i}.ffn_up", (MLP_WIDTH, WIDTH), False)
    add_matrix(writer, f"blk.{i}.ffn_down", (WIDTH, MLP_WIDTH), is_q6_k)


def add_tokenizer(writer: gguf.GGUFWriter) -> None:
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    types = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    n_words = N_VOCAB - len(tokens)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"▁w{i}" for i in range(n_words)])
    writer.add_token_types(types + [gguf.TokenType.NORMAL] * n_words)
    writer.add_token_scores([-float(i) for i in range(N_VOCAB)])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    writer.add_block_count(N_LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(MLP_WIDTH)
    writer.add_head_count(N_HEADS)
    writer.add_head_count_kv(N_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(HEAD_DIM)
    writer.add_rope_freq_base(5e5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    add_tokenizer(writer)
    add_matrix(writer, "token_embd", (N_VOCAB, WIDTH), True)
    for i in range(N_LAYERS):
        add_layer(writer, i)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
