noinst_LTLIBRARIES += libkv/text/tokenizer/libtokenizer.la
libkv_text_tokenizer_libtokenizer_la_SOURCES = \
	libkv/text/tokenizer/added.c libkv/text/tokenizer/added.h \
	libkv/text/tokenizer/alphabet.h \
	libkv/text/tokenizer/bpe.c libkv/text/tokenizer/bpe.h \
	libkv/text/tokenizer/decoder.c libkv/text/tokenizer/decoder.h \
	libkv/text/tokenizer/dialect.c libkv/text/tokenizer/dialect.h \
	libkv/text/tokenizer/field.c libkv/text/tokenizer/field.h \
	libkv/text/tokenizer/load.c libkv/text/tokenizer/load.h \
	libkv/text/tokenizer/load_added.c \
	libkv/text/tokenizer/load_class.c \
	libkv/text/tokenizer/load_gguf.c \
	libkv/text/tokenizer/load_model.c \
	libkv/text/tokenizer/load_steps.c \
	libkv/text/tokenizer/merges.c libkv/text/tokenizer/merges.h \
	libkv/text/tokenizer/normalizer.c libkv/text/tokenizer/normalizer.h \
	libkv/text/tokenizer/parts.h \
	libkv/text/tokenizer/pattern.c libkv/text/tokenizer/pattern.h \
	libkv/text/tokenizer/presets.c libkv/text/tokenizer/presets.h \
	libkv/text/tokenizer/skim.c libkv/text/tokenizer/skim.h \
	libkv/text/tokenizer/span.h \
	libkv/text/tokenizer/splitter.c libkv/text/tokenizer/splitter.h \
	libkv/text/tokenizer/tokenizer.c libkv/text/tokenizer/tokenizer.h \
	libkv/text/tokenizer/unicode.c libkv/text/tokenizer/unicode.h \
	libkv/text/tokenizer/vocab.c libkv/text/tokenizer/vocab.h

# A program adds $(BASE_LIBS) after these.
TOKENIZER_LIBS = libkv/text/tokenizer/libtokenizer.la $(PCRE_LIBS) $(UTF8PROC_LIBS)

check_PROGRAMS += tests/tokenize
tests_tokenize_SOURCES = tests/tokenize.c
tests_tokenize_LDADD = $(TOKENIZER_LIBS) $(BASE_LIBS)
# Lets the program stand in for a sandbox that forbids JIT compilation.
tests_tokenize_LDFLAGS = -Wl,--wrap=pcre2_jit_compile_8
