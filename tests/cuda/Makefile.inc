# The CUDA back end under the SIMT emulator: in a unit test, and in a daemon that is never installed.
if CUDA
check_LTLIBRARIES += tests/cuda/libkernels.la
tests_cuda_libkernels_la_SOURCES = tests/cuda/attention.cc tests/cuda/heads.cc \
	tests/cuda/conv.cc tests/cuda/delta.cc \
	tests/cuda/gemv.cc tests/cuda/matmul.cc \
	tests/cuda/experts.cc tests/cuda/pack.cc tests/cuda/rows.cc tests/cuda/sample.cc
tests_cuda_libkernels_la_CXXFLAGS = $(SIMT_CXXFLAGS)
EMULATED_LIBS = kernels/cuda/libhost.la tests/cuda/libkernels.la $(SIMT_LIBS)

EMULATED_TESTS = tests/unit/cuda.test tests/unit/cuda_attention.test \
	tests/unit/cuda_kv.test tests/unit/cuda_matrix.test \
	tests/unit/cuda_experts.test tests/unit/cuda_pages.test tests/unit/cuda_program.test
EMULATED_TESTS += tests/unit/cuda_load.test
EMULATED_TESTS += tests/unit/cuda_recurrence.test
check_PROGRAMS += tests/kvserved-simt $(EMULATED_TESTS)
tests_kvserved_simt_SOURCES = $(kvserved_SOURCES) tests/cuda/module.c
tests_kvserved_simt_LDADD = $(EMULATED_LIBS) $(kvserved_LDADD)
tests_kvserved_simt_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=selftest_run,--wrap=machine_memory
tests_unit_cuda_test_SOURCES = tests/unit/cuda.c tests/support/random_model.c tests/support/random_model.h
tests_unit_cuda_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_attention_test_SOURCES = tests/unit/cuda_attention.c
tests_unit_cuda_attention_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_experts_test_SOURCES = tests/unit/cuda_experts.c
tests_unit_cuda_experts_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_kv_test_SOURCES = tests/unit/cuda_kv.c tests/cuda/direct.h
tests_unit_cuda_kv_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_load_test_SOURCES = tests/unit/cuda_load.c
tests_unit_cuda_load_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_matrix_test_SOURCES = tests/unit/cuda_matrix.c tests/support/random_model.c
tests_unit_cuda_matrix_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_pages_test_SOURCES = tests/unit/cuda_pages.c
tests_unit_cuda_pages_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_program_test_SOURCES = tests/unit/cuda_program.c $(RANDOM_PROGRAM_FILES)
tests_unit_cuda_program_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
tests_unit_cuda_recurrence_test_SOURCES = $(tests_unit_recurrence_test_SOURCES)
tests_unit_cuda_recurrence_test_CPPFLAGS = $(AM_CPPFLAGS) -DEMULATED
tests_unit_cuda_recurrence_test_LDADD = $(EMULATED_LIBS) $(UNIT_LIBS)
TESTS += $(EMULATED_TESTS)
endif
