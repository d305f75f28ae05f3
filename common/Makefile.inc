# The part of base that libkvclient may use: it never prints, exits or aborts.
noinst_LTLIBRARIES += common/libcore.la
common_libcore_la_SOURCES = \
	common/base/bits.h \
	common/base/clock.h \
	common/base/error.c common/base/error.h \
	common/base/list.h \
	common/base/macros.h \
	common/base/random.h \
	common/base/utf8.c common/base/utf8.h

# The wire protocol. libkvclient links it too, so it also never prints, exits or aborts.
noinst_LTLIBRARIES += common/libwire.la
common_libwire_la_SOURCES = \
	common/wire/address.c common/wire/address.h \
	common/wire/frame.c common/wire/frame.h \
	common/wire/writer.c common/wire/writer.h

noinst_LTLIBRARIES += common/libbase.la
common_libbase_la_SOURCES = \
	common/base/alloc.c common/base/alloc.h \
	common/base/buf.c common/base/buf.h \
	common/base/encoding.c common/base/encoding.h \
	common/base/file.c common/base/file.h \
	common/base/hash.c common/base/hash.h \
	common/base/histogram.h \
	common/base/json.c common/base/json.h \
	common/base/json_writer.c common/base/json_writer.h \
	common/base/machine.c common/base/machine.h \
	common/base/mailbox.c common/base/mailbox.h \
	common/base/mapping.c common/base/mapping.h \
	common/base/units.c common/base/units.h \
	common/base/worker.c common/base/worker.h \
	common/catalog/catalog.c common/catalog/catalog.h \
	common/catalog/hub.c common/catalog/hub.h \
	common/catalog/hub_gguf.c common/catalog/hub_gguf.h \
	common/catalog/ollama.c common/catalog/ollama.h \
	common/catalog/variant.c common/catalog/variant.h \
	common/gguf/gguf.c common/gguf/gguf.h

# A separate library, so that only the engine needs xxHash.
noinst_LTLIBRARIES += common/libchecksum.la
common_libchecksum_la_SOURCES = common/base/checksum.c common/base/checksum.h

# A program that uses hash.h adds $(CRYPTO_LIBS). The others start sooner without OpenSSL.
BASE_LIBS = common/libbase.la common/libcore.la $(JSON_LIBS) -lm
