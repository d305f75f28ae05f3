# One non-recursive build. Each folder's Makefile.inc adds to the lists below.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir) \
	$(CRYPTO_CFLAGS) $(CURL_CFLAGS) $(EDIT_CFLAGS) $(EVENT_CFLAGS) $(EVHTTP_CFLAGS) $(INIH_CFLAGS) \
	$(JSON_CFLAGS) $(MSGPACK_CFLAGS) $(filter -I%,$(NCURSES_CFLAGS)) $(SYSTEMD_CFLAGS) \
	$(PCRE_CFLAGS) $(SQLITE_CFLAGS) $(UTF8PROC_CFLAGS) $(XXHASH_CFLAGS) $(CMOCKA_CFLAGS) $(CUDA_CFLAGS) \
	-DPKGLIBDIR='"$(pkglibdir)"' -DSYSCONFDIR='"$(sysconfdir)"' \
	-DLOCALSTATEDIR='"$(localstatedir)"'
# -ffp-contract=off: a result's bits must not depend on which multiply-adds the compiler fuses.
AM_CFLAGS = -std=gnu11 -pthread -ffp-contract=off -fno-semantic-interposition \
	$(WARN_CFLAGS) $(SANITIZER_FLAGS)

bin_PROGRAMS =
pkglibexec_PROGRAMS =
check_PROGRAMS =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
TESTS =
CLEANFILES =
EXTRA_DIST = LICENSE NEWS README.md autogen.sh bench bootstrap.sh docs pyproject.toml
dist_man_MANS = man/kvctl.1 man/libkvclient.3 man/kvserved-protocol.7 man/kvserved.8 \
	man/kvserved.conf.5

include common/Makefile.inc
include libkv/Makefile.inc
include kernels/Makefile.inc
include kernels/cuda/Makefile.inc
include daemon/Makefile.inc
include client/lib/Makefile.inc
include client/common/Makefile.inc
include client/kvctl/Makefile.inc
include client/chat/Makefile.inc
include client/top/Makefile.inc
include client/gateway/Makefile.inc
include client/pull/Makefile.inc
include client/completions/Makefile.inc
include systemd/Makefile.inc
include tests/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/simt/Makefile.inc
include tests/cuda/Makefile.inc
include tests/ptx/Makefile.inc
include bench/bundle/Makefile.inc

# What a linter needs to parse any one file, from the top of the source: a line for C, one for C++.
LINT_CPPFLAGS = -I$(abs_builddir) \
	$(subst -I$(srcdir),-I$(abs_srcdir),$(AM_CPPFLAGS:config.h=$(abs_builddir)/config.h))
print-lint-flags:
	@echo $(LINT_CPPFLAGS) -DBINDIR=\"\" -DPKGLIBEXECDIR=\"\" $(AM_CFLAGS) $(AVX512_CFLAGS)
	@echo $(LINT_CPPFLAGS) $(SIMT_CXXFLAGS)

.PHONY: print-lint-flags
