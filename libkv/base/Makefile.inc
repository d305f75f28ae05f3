# The part of base that libkvclient may use: it never prints, exits or aborts.
noinst_LTLIBRARIES += libkv/base/libcore.la
libkv_base_libcore_la_SOURCES = \
	libkv/base/bits.h \
	libkv/base/clock.h \
	libkv/base/error.c libkv/base/error.h \
	libkv/base/list.h \
	libkv/base/macros.h \
	libkv/base/random.h \
	libkv/base/utf8.c libkv/base/utf8.h

noinst_LTLIBRARIES += libkv/base/libbase.la
libkv_base_libbase_la_SOURCES = \
	libkv/base/alloc.c libkv/base/alloc.h \
	libkv/base/buf.c libkv/base/buf.h \
	libkv/base/catalog.c libkv/base/catalog.h \
	libkv/base/encoding.c libkv/base/encoding.h \
	libkv/base/file.c libkv/base/file.h \
	libkv/base/gguf.c libkv/base/gguf.h \
	libkv/base/hash.c libkv/base/hash.h \
	libkv/base/histogram.h \
	libkv/base/hub.c libkv/base/hub.h \
	libkv/base/hub_gguf.c libkv/base/hub_gguf.h \
	libkv/base/json.c libkv/base/json.h \
	libkv/base/machine.c libkv/base/machine.h \
	libkv/base/mailbox.c libkv/base/mailbox.h \
	libkv/base/mapping.c libkv/base/mapping.h \
	libkv/base/ollama.c libkv/base/ollama.h \
	libkv/base/units.c libkv/base/units.h \
	libkv/base/variant.c libkv/base/variant.h \
	libkv/base/worker.c libkv/base/worker.h

# A program that hashes adds $(CRYPTO_LIBS); the others start sooner without it.
BASE_LIBS = libkv/base/libbase.la libkv/base/libcore.la $(JSON_LIBS) -lm
