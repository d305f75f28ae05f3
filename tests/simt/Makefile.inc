# Runs the CUDA kernels and their host code on the CPU, for the tests alone.
if CUDA
check_LTLIBRARIES += tests/simt/libsimt.la
tests_simt_libsimt_la_SOURCES = \
	tests/simt/async.c tests/simt/async.h \
	tests/simt/blas.c \
	tests/simt/block.c tests/simt/block.h \
	tests/simt/device.h \
	tests/simt/dot.h \
	tests/simt/fibre.c tests/simt/fibre.h \
	tests/simt/gpu.c tests/simt/gpu.h \
	tests/simt/kernel.h \
	tests/simt/launch.c \
	tests/simt/memory.c tests/simt/memory.h \
	tests/simt/sanitizer.h \
	tests/simt/simt.h \
	tests/simt/stream.c tests/simt/stream.h \
	tests/simt/warp.c
# Not instrumented: sanitizer.h says why.
tests_simt_libsimt_la_CFLAGS = $(filter-out $(SANITIZER_FLAGS),$(AM_CFLAGS)) $(CUDA_CFLAGS) \
	-fno-strict-aliasing

# Compiles a .cc file that includes a .cu file. Kernels pun types, as nvcc lets them.
SIMT_CXXFLAGS = -std=gnu++17 -pthread -ffp-contract=off -fno-strict-aliasing -fno-exceptions \
	-fno-rtti $(CUDA_CFLAGS) -include tests/simt/device.h \
	$(filter-out %-prototypes -Wold-style-definition,$(WARN_CFLAGS)) -Wno-unknown-pragmas \
	$(SANITIZER_FLAGS)
SIMT_LIBS = tests/simt/libsimt.la -lm

# The emulator's own tests.
check_LTLIBRARIES += tests/simt/libsamples.la
tests_simt_libsamples_la_SOURCES = tests/simt/samples.cc tests/simt/samples.h
tests_simt_libsamples_la_CXXFLAGS = $(SIMT_CXXFLAGS)

check_PROGRAMS += tests/simt/plant tests/unit/simt.test
tests_simt_plant_SOURCES = tests/simt/plant.c
tests_simt_plant_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS)
tests_simt_plant_LDADD = tests/simt/libsamples.la $(SIMT_LIBS)
tests_unit_simt_test_SOURCES = tests/unit/simt.c
tests_unit_simt_test_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS)
tests_unit_simt_test_LDADD = tests/simt/libsamples.la $(SIMT_LIBS) kernels/libkernels.la \
	$(BASE_LIBS) $(CMOCKA_LIBS)
TESTS += tests/unit/simt.test
endif
EXTRA_DIST += tests/simt/samples.cu
