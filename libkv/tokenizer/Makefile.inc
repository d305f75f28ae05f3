libkv_libkv_la_SOURCES += \
	libkv/tokenizer/added.c libkv/tokenizer/added.h \
	libkv/tokenizer/bpe.c libkv/tokenizer/bpe.h \
	libkv/tokenizer/builder.h \
	libkv/tokenizer/byte_level.h \
	libkv/tokenizer/decoder.c libkv/tokenizer/decoder.h \
	libkv/tokenizer/field.c libkv/tokenizer/field.h \
	libkv/tokenizer/json_cursor.c libkv/tokenizer/json_cursor.h \
	libkv/tokenizer/load.c libkv/tokenizer/load.h \
	libkv/tokenizer/load_added.c \
	libkv/tokenizer/load_class.c \
	libkv/tokenizer/load_gguf.c \
	libkv/tokenizer/load_model.c \
	libkv/tokenizer/load_steps.c \
	libkv/tokenizer/merges.c libkv/tokenizer/merges.h \
	libkv/tokenizer/normalizer.c libkv/tokenizer/normalizer.h \
	libkv/tokenizer/pattern.c libkv/tokenizer/pattern.h \
	libkv/tokenizer/presets.c libkv/tokenizer/presets.h \
	libkv/tokenizer/pretokenizer.c libkv/tokenizer/pretokenizer.h \
	libkv/tokenizer/prompt.h \
	libkv/tokenizer/regex_translation.c libkv/tokenizer/regex_translation.h \
	libkv/tokenizer/span.h \
	libkv/tokenizer/tokenizer.c libkv/tokenizer/tokenizer.h \
	libkv/tokenizer/unicode.c libkv/tokenizer/unicode.h \
	libkv/tokenizer/vocab.c libkv/tokenizer/vocab.h
