# cmocka programs (unit/*.test) and pytest files (test_*.py), both speaking TAP.
TEST_EXTENSIONS = .test .py
TAP_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
TEST_LOG_DRIVER = $(TAP_DRIVER)
PY_LOG_DRIVER = $(TAP_DRIVER)
PY_LOG_COMPILER = $(PYTHON) -B $(srcdir)/tests/support/tap.py
AM_TESTS_ENVIRONMENT = export CMOCKA_MESSAGE_OUTPUT=TAP BUILD_DIR='$(abs_builddir)' \
	SOURCE_DIR='$(abs_srcdir)' CC='$(CC)' SANITIZER_FLAGS='$(SANITIZER_FLAGS)';

check_PROGRAMS += $(UNIT_TESTS)
UNIT_TESTS = tests/unit/backend.test tests/unit/base.test tests/unit/cache.test \
	tests/unit/client.test tests/unit/draft.test tests/unit/eviction.test tests/unit/fairness.test \
	tests/unit/kv.test tests/unit/residency.test tests/unit/sampler.test tests/unit/scheduler.test
UNIT_LIBS = $(ENGINE_LIBS) $(CMOCKA_LIBS)
tests_unit_backend_test_SOURCES = tests/unit/backend.c tests/support/trial.c tests/support/trial.h
tests_unit_backend_test_LDADD = $(UNIT_LIBS)
tests_unit_base_test_SOURCES = tests/unit/base.c
tests_unit_base_test_LDADD = $(UNIT_LIBS)
tests_unit_cache_test_SOURCES = tests/unit/cache.c
tests_unit_cache_test_LDADD = $(UNIT_LIBS)
tests_unit_client_test_SOURCES = tests/unit/client.c
tests_unit_client_test_LDADD = $(CLIENT_LIBS) $(CMOCKA_LIBS)
tests_unit_kv_test_SOURCES = tests/unit/kv.c tests/support/trial.c tests/support/trial.h
tests_unit_kv_test_LDADD = $(UNIT_LIBS)
tests_unit_residency_test_SOURCES = tests/unit/residency.c
tests_unit_residency_test_LDADD = $(UNIT_LIBS)
tests_unit_sampler_test_SOURCES = tests/unit/sampler.c
tests_unit_sampler_test_LDADD = $(UNIT_LIBS)
tests_unit_eviction_test_SOURCES = tests/unit/eviction.c tests/support/fake.c tests/support/fake.h
tests_unit_eviction_test_LDADD = $(UNIT_LIBS)
tests_unit_draft_test_SOURCES = tests/unit/draft.c tests/support/fake.c tests/support/fake.h
tests_unit_draft_test_LDADD = $(UNIT_LIBS)
tests_unit_fairness_test_SOURCES = tests/unit/fairness.c tests/support/fake.c tests/support/fake.h
tests_unit_fairness_test_LDADD = $(UNIT_LIBS)
tests_unit_scheduler_test_SOURCES = tests/unit/scheduler.c tests/support/fake.c tests/support/fake.h
tests_unit_scheduler_test_LDADD = $(UNIT_LIBS)

TESTS += $(UNIT_TESTS) tests/test_cache.py tests/test_durability.py tests/test_sessions.py \
	tests/test_installed.py tests/test_invariance.py tests/test_kvctl.py \
	tests/test_kv_types.py \
	tests/test_loading.py tests/test_models.py tests/test_protocol.py tests/test_replies.py \
	tests/test_serving.py tests/test_speculation.py
TESTS += tests/test_isas.py
TESTS += tests/test_quotas.py tests/test_several_models.py tests/test_soak.py tests/test_tenants.py

# The soak at its full size, with its figures. `check` runs a short form.
soak: kvserved$(EXEEXT)
	$(AM_TESTS_ENVIRONMENT) SOAK=full $(PYTHON) -B -m pytest -qs -p no:cacheprovider \
		$(srcdir)/tests/test_soak.py

.PHONY: soak

# A folder in EXTRA_DIST is copied whole, from the build as well as from the source.
dist-hook:
	find $(distdir) \( -name __pycache__ -o -name .deps -o -name .dirstamp -o -name '*.o' \) \
		-prune -exec rm -r {} +

EXTRA_DIST += tests/conftest.py tests/data tests/isa tests/oracle tests/support $(filter %.py,$(TESTS))

if !CAN_TEST
check-local:
	@echo 'The tests need cmocka, and Python with pytest, msgpack and numpy.' >&2; exit 1
endif
