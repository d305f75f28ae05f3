"""What oracle/models.py asks transformers, and the tests then ask kvserved."""

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
YARN = {"factor": 8.0, "original_max_position_embeddings": 512}
# The original context is short enough that the prompts reach the scaling of queries.
MINISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16.0,
    "original_max_position_embeddings": 16,
    "beta_fast": 2.0,
    "beta_slow": 0.25,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1 + i / 20 for i in range(9)],
    "long_factor": [1.5**i for i in range(9)],
}
LONGROPE_ORIGINAL_CONTEXT = 64
# Each key head of DeltaNet has three value heads, of another size.
QWEN3_5 = {
    "model_type": "qwen3_5_text",
    "head_dim": 24,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 10,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [1, 1, 1]},
}
QWEN3_5_EXPERTS = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 28,
    "shared_expert_intermediate_size": 19,
}
QWEN3_NEXT = (
    QWEN3_5
    | QWEN3_5_EXPERTS
    | {"model_type": "qwen3_next", "rope_parameters": {"rope_type": "default", "rope_theta": 5e6}}
)

# Changes to tiny.BASE, the weights' type, and the number of shards.
TINY = {
    "llama2-mha": ({"num_key_value_heads": 4, "torch_dtype": "float16"}, "F16", 1),
    "llama2-linear": ({"rope_scaling": {"type": "linear", "factor": 4.0}}, "F32", 3),
    "llama-mqa-biased": (
        {"num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True, "head_dim": 18},
        "BF16",
        1,
    ),
    "llama3": ({"rope_theta": 500000.0, "rope_scaling": LLAMA3, "head_dim": 64}, "BF16", 2),
    "smollm2-tied": (
        {
            "hidden_size": 72,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100000},
            "dtype": "bfloat16",
        },
        "BF16",
        1,
    ),
    "mistral": (
        {"model_type": "mistral", "head_dim": 24, "sliding_window": None, "rope_theta": 1e6},
        "BF16",
        1,
    ),
    "qwen2": (
        {
            "model_type": "qwen2",
            "hidden_size": 84,
            "num_attention_heads": 14,
            "sliding_window": 64,
            "use_sliding_window": False,
            "tie_word_embeddings": True,
        },
        "BF16",
        1,
    ),
    "qwen2-yarn": (
        {"model_type": "qwen2", "head_dim": 32, "rope_scaling": {"type": "yarn", **YARN}},
        "F16",
        1,
    ),
    "qwen3": ({"model_type": "qwen3", "head_dim": 128, "num_key_value_heads": 1}, "BF16", 1),
    "qwen3-yarn": (
        {
            "model_type": "qwen3",
            "head_dim": 40,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 50000.0,
                "beta_fast": 16,
                "mscale": 1.0,
                "mscale_all_dim": 0.5,
                "truncate": False,
                **YARN,
            },
        },
        "F32",
        1,
    ),
    "mistral-small3": (
        {
            "model_type": "mistral",
            "head_dim": 14,
            "sliding_window": None,
            "rope_theta": 1e9,
            "multimodal": "language_model.model.",
        },
        "BF16",
        2,
    ),
    "smollm3": (
        {
            "model_type": "smollm3",
            "hidden_size": 54,
            "num_hidden_layers": 5,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "tie_word_embeddings": True,
            "pad_token_id": None,
        },
        "BF16",
        2,
    ),
    "smollm3-listed": (
        {
            "model_type": "smollm3",
            "no_rope_layers": [0, 1],
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": False,
            "pad_token_id": None,
        },
        "F16",
        1,
    ),
    "ministral3": (
        {
            "model_type": "ministral3",
            "head_dim": 22,
            "num_attention_heads": 5,
            "num_key_value_heads": 1,
            "rope_parameters": MINISTRAL_ROPE,
            "tie_word_embeddings": True,
            "multimodal": "model.language_model.",
        },
        "BF16",
        1,
    ),
    "ministral3-text": (
        {
            "model_type": "ministral3",
            "head_dim": 36,
            "rope_parameters": MINISTRAL_ROPE | {"mscale_all_dim": 0.5},
        },
        "F16",
        1,
    ),
    "phi4": (
        {
            "model_type": "phi3",
            "hidden_size": 60,
            "num_attention_heads": 6,
            "rope_theta": 250000.0,
            "pad_token_id": None,
        },
        "BF16",
        2,
    ),
    "phi4-mini": (
        {
            "model_type": "phi3",
            "hidden_size": 72,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "partial_rotary_factor": 0.75,
            "rope_scaling": LONGROPE,
            "original_max_position_embeddings": LONGROPE_ORIGINAL_CONTEXT,
            "sliding_window": 262144,
            "tie_word_embeddings": True,
            "pad_token_id": None,
        },
        "F16",
        1,
    ),
    "granite": (
        {
            "model_type": "granite",
            "hidden_size": 70,
            "num_attention_heads": 5,
            "num_key_value_heads": 1,
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.6,
            "attention_multiplier": 0.15,
            "logits_scaling": 1.7,
            "attention_bias": True,
        },
        "BF16",
        1,
    ),
    "granite4": (
        {
            "model_type": "granitemoehybrid",
            "num_local_experts": 0,
            "layer_types": ["attention"] * 2,
            "position_embedding_type": "rope",
            "shared_intermediate_size": 53,
            "mamba_n_heads": 4,
            "embedding_multiplier": 2.0,
            "residual_multiplier": 0.8,
            "attention_multiplier": 0.25,
            "logits_scaling": 1.2,
        },
        "BF16",
        1,
    ),
    "qwen3.5": (
        QWEN3_5 | {"multimodal": "model.language_model.", "tie_word_embeddings": True},
        "BF16",
        2,
    ),
    "qwen3.5-listed": (
        QWEN3_5
        | {
            "num_hidden_layers": 3,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 2,
            "linear_key_head_dim": 64,
            "linear_value_head_dim": 36,
            "linear_conv_kernel_dim": 3,
            "attention_bias": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "partial_rotary_factor": 0.5,
                "rope_theta": 1e4,
                **YARN,
            },
        },
        "F16",
        1,
    ),
    "qwen3.5-moe": (
        QWEN3_5
        | QWEN3_5_EXPERTS
        | {"model_type": "qwen3_5_moe_text", "multimodal": "model.language_model."},
        "BF16",
        1,
    ),
    "qwen3-next": (QWEN3_NEXT, "F16", 1),
    "qwen3-next-sparse": (
        QWEN3_NEXT
        | {
            "num_hidden_layers": 4,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [1],
            "norm_topk_prob": False,
        },
        "F32",
        1,
    ),
    # Phi3Config's default original context, 4096, outranks this one.
    "phi3-default-original": (
        {
            "model_type": "phi3",
            "hidden_size": 72,
            "max_position_embeddings": 16384,
            "rope_scaling": LONGROPE | {"original_max_position_embeddings": 64},
            "pad_token_id": None,
        },
        "BF16",
        1,
    ),
}
# GGUF has no keys for what is particular to these.
FOLDER_ONLY = ["qwen3-yarn", "smollm3-listed", "granite4", "phi3-default-original"]
FOLDER_ONLY += ["qwen3-next-sparse"]
TINY_IN_GGUF = [name for name in TINY if name not in FOLDER_ONLY]
PROMPT_SIZES = [1, 37, 3001]
REPLY_SIZE = 12

SAMPLINGS = [
    {"temperature": 1.0},
    {"temperature": 0.5, "top_k": 5},
    {"temperature": 1.5, "top_p": 0.5},
    {"temperature": 0.8, "min_p": 0.2},
    {"temperature": 2.0, "top_k": 20, "top_p": 0.7, "min_p": 0.3},
    {"temperature": 1.0, "top_k": 10, "repeat_penalty": 3.0},
]
SAMPLING_PROMPT = list(range(0, 256, 3))

CONVERSATIONS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [{"role": "user", "content": "Write a C function that reverses a string."}],
    [
        {"role": "system", "content": "You answer briefly."},
        {"role": "user", "content": "Mein Name ist Jürgen 😀."},
        {"role": "assistant", "content": "Hallo!"},
        {"role": "user", "content": "Explain why the sky is blue."},
    ],
    [
        {
            "role": "user",
            "content": "".join(f"Room {i} holds {i * 7 % 31} chairs.\n" for i in range(60))
            + "Describe this list.",
        }
    ],
]
REAL_REPLY_SIZE = 48

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
# "/system_override" keeps today's date out of the prompt.
SMOLLM3_CONVERSATIONS = [
    [{"role": "system", "content": f"/system_override {mode}"}, *messages[-1:]]
    for mode, messages in [("/think", CONVERSATIONS[1]), ("/no_think", CONVERSATIONS[3])]
]


def with_long_divisors_only(changes):
    """kvserved uses LongRoPE's long divisors at every position, where transformers switches."""
    rope = changes.get("rope_scaling") or {}
    if "long_factor" not in rope:
        return changes
    return changes | {"rope_scaling": rope | {"short_factor": rope["long_factor"]}}
