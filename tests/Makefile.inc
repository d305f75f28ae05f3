# cmocka programs (unit/*.test) and pytest files (test_*.py), both speaking TAP.
TEST_EXTENSIONS = .test .py
TAP_DRIVER = env AM_TAP_AWK='$(AWK)' ALL_RESULTS='$(TEST_LOGS:.log=.trs)' \
	$(SHELL) $(srcdir)/tests/driver.sh $(top_srcdir)/build-aux/tap-driver.sh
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

PYTHON_TESTS = \
	tests/test_bundle.py \
	tests/test_cache.py \
	tests/test_cache_keys.py \
	tests/test_changing_models.py \
	tests/test_completions.py \
	tests/test_config.py \
	tests/test_cookbook.py \
	tests/test_cuda.py \
	tests/test_defaults.py \
	tests/test_doctor.py \
	tests/test_durability.py \
	tests/test_erasure.py \
	tests/test_expiry.py \
	tests/test_fuzz.py \
	tests/test_gateway.py \
	tests/test_gateway_http.py \
	tests/test_gateway_openai.py \
	tests/test_gateway_port.py \
	tests/test_gguf.py \
	tests/test_gguf_tokenizer.py \
	tests/test_haproxy.py \
	tests/test_in_memory.py \
	tests/test_infill.py \
	tests/test_installed.py \
	tests/test_invariance.py \
	tests/test_isas.py \
	tests/test_kv_types.py \
	tests/test_kvctl.py \
	tests/test_kvctl_bench.py \
	tests/test_kvctl_chat.py \
	tests/test_kvctl_encodings.py \
	tests/test_kvctl_exports.py \
	tests/test_kvctl_forms.py \
	tests/test_kvctl_handover.py \
	tests/test_kvctl_limits.py \
	tests/test_kvctl_map.py \
	tests/test_kvctl_measure.py \
	tests/test_kvctl_sessions.py \
	tests/test_kvctl_timeouts.py \
	tests/test_loading.py \
	tests/test_memory_limits.py \
	tests/test_metrics.py \
	tests/test_model_names.py \
	tests/test_modelfile.py \
	tests/test_models.py \
	tests/test_ollama.py \
	tests/test_prompts.py \
	tests/test_protocol.py \
	tests/test_pull.py \
	tests/test_pull_faults.py \
	tests/test_pull_gguf.py \
	tests/test_pull_retries.py \
	tests/test_pull_sharing.py \
	tests/test_pull_system.py \
	tests/test_pull_verdict.py \
	tests/test_quotas.py \
	tests/test_replies.py \
	tests/test_schema.py \
	tests/test_serving.py \
	tests/test_session_costs.py \
	tests/test_session_models.py \
	tests/test_sessions.py \
	tests/test_several_models.py \
	tests/test_simt.py \
	tests/test_soak.py \
	tests/test_speculation.py \
	tests/test_store_files.py \
	tests/test_stored_formats.py \
	tests/test_systemd.py \
	tests/test_template.py \
	tests/test_tenants.py \
	tests/test_tokenizer.py \
	tests/test_tools.py \
	tests/test_top.py \
	tests/test_units.py
TESTS += $(PYTHON_TESTS) $(UNIT_TESTS)
CLEANFILES += tests/*.skipped

# The soak at its full size, with its figures. `check` runs a short form.
soak: kvserved$(EXEEXT)
	$(AM_TESTS_ENVIRONMENT) SOAK=full $(PYTHON) -B -m pytest -qs -p no:cacheprovider \
		$(srcdir)/tests/test_soak.py

.PHONY: soak

# A folder in EXTRA_DIST is copied whole, from the build as well as from the source.
dist-hook:
	find $(distdir) \( -name __pycache__ -o -name .deps -o -name .dirstamp -o -name '*.o' \) \
		-prune -exec rm -r {} +

EXTRA_DIST += tests/conftest.py tests/data tests/driver.sh tests/isa tests/oracle tests/support \
	$(PYTHON_TESTS)

UNLISTED = $(filter-out $(PYTHON_TESTS:%=$(srcdir)/%),$(wildcard $(srcdir)/tests/test_*.py))
check-local:
	@test -z '$(UNLISTED)' || { echo 'Add to PYTHON_TESTS: $(UNLISTED)' >&2; exit 1; }
if !CAN_TEST
	@echo 'The tests need cmocka, and Python with pytest, msgpack and numpy.' >&2; exit 1
endif
