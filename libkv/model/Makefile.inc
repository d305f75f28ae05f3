# The table of model families. The file NAME.c defines `const struct family NAME_family`.
MODEL_FAMILIES = \
	libkv/model/arch/gemma3.c \
	libkv/model/arch/gemma4.c \
	libkv/model/arch/gemma4_unified.c \
	libkv/model/arch/gpt_oss.c \
	libkv/model/arch/granite.c \
	libkv/model/arch/granite_hybrid.c \
	libkv/model/arch/granite_moe.c \
	libkv/model/arch/granite_moe_shared.c \
	libkv/model/arch/llama.c \
	libkv/model/arch/ministral3.c \
	libkv/model/arch/mistral.c \
	libkv/model/arch/phi3.c \
	libkv/model/arch/qwen2.c \
	libkv/model/arch/qwen3.c \
	libkv/model/arch/qwen3_5.c \
	libkv/model/arch/qwen3_5_moe.c \
	libkv/model/arch/qwen3_moe.c \
	libkv/model/arch/qwen3_next.c \
	libkv/model/arch/smollm3.c

libkv_libkv_la_SOURCES += $(MODEL_FAMILIES) \
	libkv/model/defaults.c libkv/model/defaults.h \
	libkv/model/fingerprint.c libkv/model/fingerprint.h \
	libkv/model/model.c libkv/model/model.h \
	libkv/model/modelfile.c libkv/model/modelfile.h \
	libkv/model/stamp.c libkv/model/stamp.h \
	libkv/model/arch/builder.c libkv/model/arch/builder.h \
	libkv/model/arch/decoder.c libkv/model/arch/decoder.h \
	libkv/model/arch/delta_net.c libkv/model/arch/delta_net.h \
	libkv/model/arch/family.c libkv/model/arch/family.h \
	libkv/model/arch/gemma.c libkv/model/arch/gemma.h \
	libkv/model/arch/granite.h \
	libkv/model/arch/hparams.c libkv/model/arch/hparams.h \
	libkv/model/arch/moe.c libkv/model/arch/moe.h \
	libkv/model/arch/qwen3.h \
	libkv/model/arch/qwen3_5.h \
	libkv/model/arch/rope.c libkv/model/arch/rope.h \
	libkv/model/load/checkpoint.c libkv/model/load/checkpoint.h \
	libkv/model/load/gguf_shards.c libkv/model/load/gguf_shards.h \
	libkv/model/load/gguf_tensors.c libkv/model/load/gguf_tensors.h \
	libkv/model/load/keys.c libkv/model/load/keys.h \
	libkv/model/load/safetensors.c libkv/model/load/safetensors.h \
	libkv/model/load/scaled.c libkv/model/load/scaled.h \
	libkv/model/load/shape.h

# family.c includes the table, as a line FAMILY(NAME) for each row.
FAMILIES_INC = libkv/model/arch/families.inc
CLEANFILES += $(FAMILIES_INC)
$(FAMILIES_INC:families.inc=family.lo): $(FAMILIES_INC)
$(FAMILIES_INC): libkv/model/Makefile.inc
	$(AM_V_GEN)$(MKDIR_P) $(@D) && printf 'FAMILY(%s)\n' $(notdir $(MODEL_FAMILIES:.c=)) >$@
