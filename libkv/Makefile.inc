noinst_LTLIBRARIES += libkv/libkv.la
libkv_libkv_la_SOURCES =

include libkv/cache/Makefile.inc
include libkv/chat/Makefile.inc
include libkv/engine/Makefile.inc
include libkv/grammar/Makefile.inc
include libkv/jinja/Makefile.inc
include libkv/model/Makefile.inc
include libkv/sched/Makefile.inc
include libkv/selftest/Makefile.inc
include libkv/session/Makefile.inc
include libkv/tokenizer/Makefile.inc

ENGINE_LIBS = libkv/libkv.la kernels/libkernels.la common/libchecksum.la $(BASE_LIBS) \
	$(CRYPTO_LIBS) $(PCRE_LIBS) $(SQLITE_LIBS) $(UTF8PROC_LIBS) $(XXHASH_LIBS)
