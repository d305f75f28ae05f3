# `make check` replays seeds through these targets. `make fuzz` builds them again, under fuzz/, with
# libFuzzer, and runs them.
FUZZ_TARGETS = config frame gguf import model_config reply safetensors schema template tokenizer
FUZZ_SECONDS = 600
FUZZ_CC = clang
FUZZ_IGNORE = $(abs_srcdir)/tests/fuzz/ignore.txt
FUZZ_CFLAGS = -O1 -g1 -fsanitize-ignorelist=$(FUZZ_IGNORE) -fsanitize-coverage-ignorelist=$(FUZZ_IGNORE)

check_LTLIBRARIES += tests/fuzz/libfuzz.la
tests_fuzz_libfuzz_la_SOURCES = tests/fuzz/fuzz.c tests/fuzz/fuzz.h tests/fuzz/replay.c
FUZZ_LIBS = tests/fuzz/libfuzz.la common/libwire.la $(ENGINE_LIBS) $(MSGPACK_LIBS)

check_PROGRAMS += tests/fuzz/config tests/fuzz/frame tests/fuzz/gguf tests/fuzz/import \
	tests/fuzz/model_config \
	tests/fuzz/reply tests/fuzz/safetensors tests/fuzz/schema tests/fuzz/template tests/fuzz/tokenizer
tests_fuzz_config_SOURCES = tests/fuzz/config.c $(OPTIONS_FILES)
tests_fuzz_config_LDADD = $(FUZZ_LIBS) $(INIH_LIBS)
tests_fuzz_config_LDFLAGS = -Wl,--wrap=machine_cpus
tests_fuzz_frame_SOURCES = tests/fuzz/frame.c
tests_fuzz_frame_LDADD = $(DAEMON_OBJECTS) tests/fuzz/libfuzz.la $(kvserved_LDADD)
EXTRA_tests_fuzz_frame_DEPENDENCIES = $(DAEMON_OBJECTS)
tests_fuzz_gguf_SOURCES = tests/fuzz/gguf.c
tests_fuzz_gguf_LDADD = $(FUZZ_LIBS)
tests_fuzz_model_config_SOURCES = tests/fuzz/model_config.c
tests_fuzz_model_config_LDADD = $(FUZZ_LIBS)
tests_fuzz_reply_SOURCES = tests/fuzz/reply.c
tests_fuzz_reply_LDADD = $(FUZZ_LIBS)
tests_fuzz_safetensors_SOURCES = tests/fuzz/safetensors.c
tests_fuzz_safetensors_LDADD = $(FUZZ_LIBS)
tests_fuzz_schema_SOURCES = tests/fuzz/schema.c
tests_fuzz_schema_LDADD = $(FUZZ_LIBS)
tests_fuzz_template_SOURCES = tests/fuzz/template.c
tests_fuzz_template_LDADD = $(FUZZ_LIBS)
tests_fuzz_tokenizer_SOURCES = tests/fuzz/tokenizer.c
tests_fuzz_tokenizer_LDADD = $(FUZZ_LIBS)

# import.c includes the daemon's session_import.c, so it links the rest of the daemon.
FUZZ_DAEMON = $(filter-out daemon/ops/session_import.%,$(DAEMON_OBJECTS))
tests_fuzz_import_SOURCES = tests/fuzz/import.c client/kvctl/session/base64.c \
	client/kvctl/session/import.c client/kvctl/session/reader.c
tests_fuzz_import_LDADD = $(FUZZ_DAEMON) tests/fuzz/libfuzz.la $(KVCTL_LIBS) $(kvserved_LDADD)
tests_fuzz_import_LDFLAGS = -Wl,--wrap=connect_daemon,--wrap=connect_report,--wrap=kvc_session_import
EXTRA_tests_fuzz_import_DEPENDENCIES = $(FUZZ_DAEMON)

EXTRA_DIST += tests/fuzz/__init__.py tests/fuzz/ignore.txt tests/fuzz/run.py tests/fuzz/seeds.py \
	$(wildcard $(srcdir)/tests/fuzz/found)

fuzz/Makefile:
	$(MKDIR_P) fuzz
	cd fuzz && '$(abs_srcdir)/configure' -q --without-cuda CC='$(FUZZ_CC)' CFLAGS='$(FUZZ_CFLAGS)' \
		--enable-sanitizer=fuzzer-no-link,address,undefined

fuzz: fuzz/Makefile
	$(MAKE) -C fuzz LDFLAGS=-fsanitize=fuzzer $(FUZZ_TARGETS:%=tests/fuzz/%)
	PYTHONPATH='$(abs_srcdir)/tests' $(PYTHON) -B -m fuzz.run fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

.PHONY: fuzz
