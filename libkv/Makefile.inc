include libkv/base/Makefile.inc
include libkv/text/template/Makefile.inc
include libkv/text/tokenizer/Makefile.inc

# Shared with libkvclient, so like libcore it never prints, exits or aborts.
noinst_LTLIBRARIES += libkv/libwire.la
libkv_libwire_la_SOURCES = \
	libkv/wire/address.c libkv/wire/address.h \
	libkv/wire/frame.c libkv/wire/frame.h \
	libkv/wire/writer.c libkv/wire/writer.h

noinst_LTLIBRARIES += libkv/libkv.la
libkv_libkv_la_SOURCES = \
	libkv/base/checksum.c libkv/base/checksum.h \
	libkv/cache/account.h \
	libkv/cache/cache.c libkv/cache/cache.h \
	libkv/cache/disk.c libkv/cache/disk.h \
	libkv/cache/index.c libkv/cache/index.h \
	libkv/cache/key.c libkv/cache/key.h \
	libkv/cache/record.c libkv/cache/record.h \
	libkv/cache/retention.c libkv/cache/retention.h \
	libkv/cache/tiers.c libkv/cache/tiers.h \
	libkv/engine/board.c libkv/engine/board.h \
	libkv/engine/engine.c libkv/engine/engine.h \
	libkv/engine/errand.c libkv/engine/errand.h \
	libkv/engine/event.c libkv/engine/event.h \
	libkv/engine/history.c libkv/engine/history.h \
	libkv/engine/job.c libkv/engine/job.h \
	libkv/engine/mover.c libkv/engine/mover.h \
	libkv/engine/pins.c libkv/engine/pins.h \
	libkv/engine/runner.c libkv/engine/runner.h \
	libkv/engine/sizing.c libkv/engine/sizing.h \
	libkv/grammar/compile.c libkv/grammar/compile.h \
	libkv/grammar/grammar.c libkv/grammar/grammar.h \
	libkv/grammar/guide.c libkv/grammar/guide.h \
	libkv/grammar/lexicon.c libkv/grammar/lexicon.h \
	libkv/grammar/matcher.c libkv/grammar/matcher.h \
	libkv/grammar/number.c libkv/grammar/number.h \
	libkv/grammar/pointer.c libkv/grammar/pointer.h \
	libkv/grammar/quoted.c libkv/grammar/quoted.h \
	libkv/grammar/schema.c libkv/grammar/schema.h \
	libkv/grammar/validate.c libkv/grammar/validate.h \
	libkv/model/config.c libkv/model/config.h \
	libkv/model/defaults.c libkv/model/defaults.h \
	libkv/model/demand.c libkv/model/demand.h \
	libkv/model/dialect.c libkv/model/dialect.h \
	libkv/model/fingerprint.c libkv/model/fingerprint.h \
	libkv/model/fold.c libkv/model/fold.h \
	libkv/model/gguf/keys.c libkv/model/gguf/keys.h \
	libkv/model/gguf/shards.c libkv/model/gguf/shards.h \
	libkv/model/gguf/tensors.c libkv/model/gguf/tensors.h \
	libkv/model/infill.c libkv/model/infill.h \
	libkv/model/input.c libkv/model/input.h \
	libkv/model/llama.c libkv/model/llama.h \
	libkv/model/messages.h \
	libkv/model/model.c libkv/model/model.h \
	libkv/model/modelfile.c libkv/model/modelfile.h \
	libkv/model/reader.c libkv/model/reader.h \
	libkv/model/replay.c libkv/model/replay.h \
	libkv/model/rope.c libkv/model/rope.h \
	libkv/model/safetensors.c libkv/model/safetensors.h \
	libkv/model/splice.c libkv/model/splice.h \
	libkv/model/tools.c libkv/model/tools.h \
	libkv/model/truncate.c libkv/model/truncate.h \
	libkv/sched/admit.c libkv/sched/admit.h \
	libkv/sched/draft.c libkv/sched/draft.h \
	libkv/sched/lookup.c libkv/sched/lookup.h \
	libkv/sched/pace.c libkv/sched/pace.h \
	libkv/sched/residency.c libkv/sched/residency.h \
	libkv/sched/scheduler.c libkv/sched/scheduler.h \
	libkv/sched/sequence.c libkv/sched/sequence.h \
	libkv/sched/share.c libkv/sched/share.h \
	libkv/selftest/selftest.c libkv/selftest/selftest.h \
	libkv/selftest/specimen.c libkv/selftest/specimen.h \
	libkv/selftest/trial.c libkv/selftest/trial.h \
	libkv/session/database.c libkv/session/database.h \
	libkv/session/dbfile.c libkv/session/dbfile.h \
	libkv/session/holds.c libkv/session/holds.h \
	libkv/session/memory_keys.c libkv/session/memory_keys.h \
	libkv/session/prompt.c libkv/session/prompt.h \
	libkv/session/recall.c libkv/session/recall.h \
	libkv/session/store.c libkv/session/store.h \
	libkv/session/stored_keys.c libkv/session/stored_keys.h \
	libkv/session/transcript.c libkv/session/transcript.h \
	libkv/text/bans.c libkv/text/bans.h \
	libkv/text/call.c libkv/text/call.h \
	libkv/text/call_join.c libkv/text/call_join.h \
	libkv/text/call_reader.c libkv/text/call_reader.h \
	libkv/text/reply.c libkv/text/reply.h \
	libkv/text/stops.c libkv/text/stops.h

ENGINE_LIBS = libkv/libkv.la kernels/libkernels.la $(TEMPLATE_LIBS) $(TOKENIZER_LIBS) $(BASE_LIBS) \
	$(CRYPTO_LIBS) $(SQLITE_LIBS) $(XXHASH_LIBS)

check_PROGRAMS += tests/unit/selftest.test
TESTS += tests/unit/selftest.test
tests_unit_selftest_test_SOURCES = tests/unit/selftest.c
tests_unit_selftest_test_LDADD = $(UNIT_LIBS)

check_PROGRAMS += tests/tensor
tests_tensor_SOURCES = tests/tensor.c
tests_tensor_LDADD = $(ENGINE_LIBS)

check_PROGRAMS += tests/match
tests_match_SOURCES = tests/match.c
tests_match_LDADD = $(ENGINE_LIBS)
