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
UNIT_TESTS = \
	tests/unit/backend.test \
	tests/unit/base.test \
	tests/unit/cache.test \
	tests/unit/cache_layout.test \
	tests/unit/call_format.test \
	tests/unit/client.test \
	tests/unit/draft.test \
	tests/unit/eviction.test \
	tests/unit/experts.test \
	tests/unit/fairness.test \
	tests/unit/hub.test \
	tests/unit/kv.test \
	tests/unit/program.test \
	tests/unit/operation.test \
	tests/unit/recurrence.test \
	tests/unit/residency.test \
	tests/unit/sampler.test \
	tests/unit/scheduler.test \
	tests/unit/selftest.test \
	tests/unit/step_cost.test \
	tests/unit/snapshot.test \
	tests/unit/template.test
UNIT_LIBS = $(ENGINE_LIBS) $(CMOCKA_LIBS)
tests_unit_backend_test_SOURCES = tests/unit/backend.c tests/support/quantised_dot.h \
	tests/support/random_model.c tests/support/random_model.h
tests_unit_backend_test_LDADD = $(UNIT_LIBS)
tests_unit_experts_test_SOURCES = tests/unit/experts.c tests/support/random_model.c
tests_unit_experts_test_LDADD = $(UNIT_LIBS)
tests_unit_base_test_SOURCES = tests/unit/base.c
tests_unit_base_test_LDADD = $(UNIT_LIBS)
tests_unit_cache_test_SOURCES = tests/unit/cache.c
tests_unit_cache_test_LDADD = $(UNIT_LIBS)
tests_unit_cache_layout_test_SOURCES = tests/unit/cache_layout.c
tests_unit_cache_layout_test_LDADD = $(UNIT_LIBS)
tests_unit_call_format_test_SOURCES = tests/unit/call_format.c
tests_unit_call_format_test_LDADD = $(UNIT_LIBS)
tests_unit_client_test_SOURCES = tests/unit/client.c
tests_unit_client_test_LDADD = $(CLIENT_LIBS) $(CMOCKA_LIBS)
tests_unit_hub_test_SOURCES = tests/unit/hub.c
tests_unit_hub_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
tests_unit_kv_test_SOURCES = tests/unit/kv.c tests/support/random_model.c tests/support/random_model.h
tests_unit_kv_test_LDADD = $(UNIT_LIBS)
RANDOM_PROGRAM_FILES = tests/support/random_program.c tests/support/random_program.h \
	tests/support/random_model.c tests/support/random_model.h
tests_unit_program_test_SOURCES = tests/unit/program.c $(RANDOM_PROGRAM_FILES)
tests_unit_program_test_LDADD = $(UNIT_LIBS)
tests_unit_operation_test_SOURCES = tests/unit/operation.c
tests_unit_operation_test_LDADD = $(DAEMON_OBJECTS) $(kvserved_LDADD) $(CMOCKA_LIBS)
EXTRA_tests_unit_operation_test_DEPENDENCIES = $(DAEMON_OBJECTS)
tests_unit_recurrence_test_SOURCES = tests/unit/recurrence.c $(RANDOM_PROGRAM_FILES)
tests_unit_recurrence_test_LDADD = $(UNIT_LIBS)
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
tests_unit_step_cost_test_SOURCES = tests/unit/step_cost.c tests/support/fake.c tests/support/fake.h
tests_unit_step_cost_test_LDADD = $(UNIT_LIBS)
tests_unit_selftest_test_SOURCES = tests/unit/selftest.c
tests_unit_selftest_test_LDADD = $(UNIT_LIBS)
tests_unit_snapshot_test_SOURCES = tests/unit/snapshot.c tests/support/fake.c tests/support/fake.h
tests_unit_snapshot_test_LDADD = $(UNIT_LIBS)
tests_unit_template_test_SOURCES = tests/unit/template.c
tests_unit_template_test_LDADD = $(UNIT_LIBS)

# Programs that let the Python tests call one module.
check_PROGRAMS += tests/chat/render tests/daemon/settings tests/grammar/match tests/model/tensor \
	tests/tokenizer/tokenize
tests_chat_render_SOURCES = tests/chat/render.c
tests_chat_render_LDADD = $(ENGINE_LIBS)
tests_daemon_settings_SOURCES = tests/daemon/settings.c $(OPTIONS_FILES)
tests_daemon_settings_LDADD = $(BASE_LIBS) $(INIH_LIBS)
tests_grammar_match_SOURCES = tests/grammar/match.c
tests_grammar_match_LDADD = $(ENGINE_LIBS)
tests_model_tensor_SOURCES = tests/model/tensor.c
tests_model_tensor_LDADD = $(ENGINE_LIBS)
tests_tokenizer_tokenize_SOURCES = tests/tokenizer/tokenize.c
tests_tokenizer_tokenize_LDADD = $(ENGINE_LIBS)
# Lets the program imitate a sandbox that forbids JIT compilation.
tests_tokenizer_tokenize_LDFLAGS = -Wl,--wrap=pcre2_jit_compile_8

PYTHON_TESTS = \
	tests/chat/test_infill.py \
	tests/chat/test_prompts.py \
	tests/chat/test_replies.py \
	tests/chat/test_template.py \
	tests/chat/test_tools.py \
	tests/cuda/test_bundle.py \
	tests/cuda/test_cuda.py \
	tests/cuda/test_simt.py \
	tests/daemon/test_changing_models.py \
	tests/daemon/test_config.py \
	tests/daemon/test_layers.py \
	tests/daemon/test_memory_limits.py \
	tests/daemon/test_metrics.py \
	tests/daemon/test_model_names.py \
	tests/daemon/test_protocol.py \
	tests/daemon/test_quotas.py \
	tests/daemon/test_several_models.py \
	tests/daemon/test_systemd.py \
	tests/daemon/test_tenants.py \
	tests/engine/test_cache.py \
	tests/engine/test_serving.py \
	tests/engine/test_soak.py \
	tests/engine/test_speculation.py \
	tests/engine/test_window_memory.py \
	tests/fuzz/test_fuzz.py \
	tests/gateway/test_gateway.py \
	tests/gateway/test_gateway_http.py \
	tests/gateway/test_gateway_openai.py \
	tests/gateway/test_gateway_port.py \
	tests/gateway/test_haproxy.py \
	tests/grammar/test_schema.py \
	tests/install/test_installed.py \
	tests/install/test_units.py \
	tests/kernels/test_family_invariance.py \
	tests/kernels/test_invariance.py \
	tests/kernels/test_isas.py \
	tests/kernels/test_kv_types.py \
	tests/kvctl/test_completions.py \
	tests/kvctl/test_cookbook.py \
	tests/kvctl/test_doctor.py \
	tests/kvctl/test_kvctl.py \
	tests/kvctl/test_kvctl_bench.py \
	tests/kvctl/test_kvctl_chat.py \
	tests/kvctl/test_kvctl_encodings.py \
	tests/kvctl/test_kvctl_exports.py \
	tests/kvctl/test_kvctl_forms.py \
	tests/kvctl/test_kvctl_migration.py \
	tests/kvctl/test_kvctl_limits.py \
	tests/kvctl/test_kvctl_map.py \
	tests/kvctl/test_kvctl_measure.py \
	tests/kvctl/test_kvctl_sessions.py \
	tests/kvctl/test_kvctl_timeouts.py \
	tests/kvctl/test_top.py \
	tests/model/test_defaults.py \
	tests/model/test_experts.py \
	tests/model/test_families.py \
	tests/model/test_gguf.py \
	tests/model/test_hybrids.py \
	tests/model/test_loading.py \
	tests/model/test_modelfile.py \
	tests/model/test_models.py tests/model/test_scaled.py \
	tests/model/test_ollama.py \
	tests/model/test_windows.py \
	tests/ptx/test_ptx.py \
	tests/ptx/test_translator.py \
	tests/pull/test_pull.py \
	tests/pull/test_pull_faults.py \
	tests/pull/test_pull_gguf.py \
	tests/pull/test_pull_retries.py \
	tests/pull/test_pull_sharing.py \
	tests/pull/test_pull_system.py \
	tests/pull/test_pull_support.py \
	tests/sessions/test_cache_keys.py \
	tests/sessions/test_durability.py \
	tests/sessions/test_erasure.py \
	tests/sessions/test_expiry.py \
	tests/sessions/test_in_memory.py \
	tests/sessions/test_session_costs.py \
	tests/sessions/test_session_models.py \
	tests/sessions/test_sessions.py \
	tests/sessions/test_snapshots.py \
	tests/sessions/test_store_files.py \
	tests/sessions/test_stored_formats.py \
	tests/source/test_includes.py \
	tests/tokenizer/test_gguf_tokenizer.py \
	tests/tokenizer/test_tokenizer.py
TESTS += $(PYTHON_TESTS) $(UNIT_TESTS)
CLEANFILES += tests/*/*.skipped

# Runs the soak test at full size, and prints its figures. `make check` runs a short version.
soak: kvserved$(EXEEXT)
	$(AM_TESTS_ENVIRONMENT) SOAK=full $(PYTHON) -B -m pytest -qs -p no:cacheprovider \
		$(srcdir)/tests/engine/test_soak.py

.PHONY: soak

# Folders in EXTRA_DIST are copied whole, from the build tree too, so remove their build products.
dist-hook:
	find $(distdir) \( -name __pycache__ -o -name .deps -o -name .dirstamp -o -name '*.o' \) \
		-prune -exec rm -r {} +

EXTRA_DIST += tests/conftest.py tests/data tests/driver.sh tests/isa tests/oracle tests/support \
	$(PYTHON_TESTS)

UNLISTED = $(filter-out $(PYTHON_TESTS:%=$(srcdir)/%),$(wildcard $(srcdir)/tests/*/test_*.py))
check-local:
	@test -z '$(UNLISTED)' || { echo 'Add to PYTHON_TESTS: $(UNLISTED)' >&2; exit 1; }
if !CAN_TEST
	@echo 'The tests need cmocka, and Python with pytest, msgpack and numpy.' >&2; exit 1
endif
