# Programs in which nvcc's own host objects launch the PTX that nvcc emitted, translated to C.
# A sanitizer would not see into the translated kernels.
if CUDA
if !SANITIZED
PTX_RUNTIME = \
	tests/ptx/approximate.c \
	tests/ptx/bits.c \
	tests/ptx/float.c \
	tests/ptx/launch.c \
	tests/ptx/matrix.c \
	tests/ptx/runtime.h \
	tests/ptx/thread.c tests/ptx/thread.h \
	tests/ptx/warp.c
PTX_LIBS = $(CUDA_OBJECTS) kernels/cuda/libhost.la $(SIMT_LIBS) -lstdc++ -ldl
# The translated kernels are loaded at run time, and call the runtime in the program.
PTX_LINK_FLAGS = $(AM_LDFLAGS) -export-dynamic

check_PROGRAMS += tests/ptx/kvserved tests/ptx/cuda_kv tests/ptx/cuda_matrix tests/ptx/occupancy
tests_ptx_kvserved_SOURCES = $(tests_kvserved_simt_SOURCES) $(PTX_RUNTIME)
tests_ptx_kvserved_LDADD = $(PTX_LIBS) $(kvserved_LDADD)
tests_ptx_kvserved_LDFLAGS = $(PTX_LINK_FLAGS) $(tests_kvserved_simt_LDFLAGS)
tests_ptx_cuda_kv_SOURCES = $(tests_unit_cuda_kv_test_SOURCES) $(PTX_RUNTIME)
tests_ptx_cuda_kv_LDADD = $(PTX_LIBS) $(UNIT_LIBS)
tests_ptx_cuda_kv_LDFLAGS = $(PTX_LINK_FLAGS)
tests_ptx_cuda_matrix_SOURCES = $(tests_unit_cuda_matrix_test_SOURCES) $(PTX_RUNTIME)
tests_ptx_cuda_matrix_LDADD = $(PTX_LIBS) $(UNIT_LIBS)
tests_ptx_cuda_matrix_LDFLAGS = $(PTX_LINK_FLAGS)
tests_ptx_occupancy_SOURCES = tests/ptx/occupancy.c
endif
endif
EXTRA_DIST += tests/ptx/contraction.py tests/ptx/instructions.py tests/ptx/operands.py \
	tests/ptx/resources.py tests/ptx/syntax.py tests/ptx/translate.py \
	tests/ptx/rules/collectives.py tests/ptx/rules/control.py tests/ptx/rules/floats.py \
	tests/ptx/rules/integers.py tests/ptx/rules/memory.py tests/ptx/rules/moves.py \
	tests/ptx/rules/site.py
