# The formats and the IR, which the CUDA module links too.
noinst_LTLIBRARIES += kernels/libprogram.la
kernels_libprogram_la_SOURCES = \
	kernels/formats/activation.h \
	kernels/formats/codebooks.inc \
	kernels/formats/dot.h \
	kernels/formats/format.c kernels/formats/format.h \
	kernels/formats/kv.c kernels/formats/kv.h \
	kernels/formats/minifloat.h \
	kernels/formats/nibble.h \
	kernels/formats/quant.c kernels/formats/quant.h \
	kernels/ir/batch.h \
	kernels/ir/cache_layout.c kernels/ir/cache_layout.h \
	kernels/ir/check.c \
	kernels/ir/dataflow.c kernels/ir/dataflow.h \
	kernels/ir/experts.c kernels/ir/experts.h \
	kernels/ir/op.h \
	kernels/ir/program.c kernels/ir/program.h \
	kernels/ir/state_layout.c kernels/ir/state_layout.h \
	kernels/ir/tensor.c kernels/ir/tensor.h \
	kernels/ir/token_counts.c kernels/ir/token_counts.h

noinst_LTLIBRARIES += kernels/libkernels.la
kernels_libkernels_la_LIBADD = kernels/libprogram.la kernels/libmodule.la -ldl
kernels_libkernels_la_SOURCES = \
	kernels/backend.c kernels/backend.h \
	kernels/pages.c kernels/pages.h \
	kernels/cpu/attention.c kernels/cpu/attention.h \
	kernels/cpu/cpu.c \
	kernels/cpu/experts.c kernels/cpu/experts.h \
	kernels/cpu/loops.c kernels/cpu/loops.h \
	kernels/cpu/loops/all.h \
	kernels/cpu/loops/attention.h \
	kernels/cpu/loops/inputs.h \
	kernels/cpu/loops/lowbit.h \
	kernels/cpu/loops/lowbit_tile.h \
	kernels/cpu/loops/matmul.h \
	kernels/cpu/loops/nibble.h \
	kernels/cpu/loops/nibble_matmul.h \
	kernels/cpu/loops/page.h \
	kernels/cpu/loops/panel.h \
	kernels/cpu/loops/recurrent.h \
	kernels/cpu/loops/rows.h \
	kernels/cpu/loops/tile.h \
	kernels/cpu/loops/vector.h \
	kernels/cpu/matrix.c kernels/cpu/matrix.h \
	kernels/cpu/nibble_panel.c kernels/cpu/nibble_panel.h \
	kernels/cpu/plan.c kernels/cpu/plan.h \
	kernels/cpu/portable/loops.c \
	kernels/cpu/recurrence.c kernels/cpu/recurrence.h \
	kernels/cpu/sampler.c kernels/cpu/sampler.h \
	kernels/cpu/thread_pool.c kernels/cpu/thread_pool.h \
	kernels/ref/experts.c \
	kernels/ref/ops.c \
	kernels/ref/recurrent.c \
	kernels/ref/ref.c kernels/ref/ref.h \
	kernels/ref/sample.c kernels/ref/sample.h

# Only this file knows whether the build has CUDA.
noinst_LTLIBRARIES += kernels/libmodule.la
kernels_libmodule_la_SOURCES = kernels/module.c kernels/module.h
kernels_libmodule_la_CPPFLAGS = $(AM_CPPFLAGS)
$(kernels_libmodule_la_OBJECTS): config.status
if CUDA
kernels_libmodule_la_CPPFLAGS += -DBUILT_WITH_CUDA=1
endif

# Only these files are compiled with instruction sets that the running CPU might lack.
if X86_64
AVX2_CFLAGS = -mavx2 -mfma -mf16c
AVX512_CFLAGS = $(AVX2_CFLAGS) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
noinst_LTLIBRARIES += kernels/libavx2.la kernels/libavx512.la
kernels_libavx2_la_SOURCES = kernels/cpu/avx2/loops.c
kernels_libavx2_la_CFLAGS = $(AM_CFLAGS) $(AVX2_CFLAGS)
kernels_libavx512_la_SOURCES = kernels/cpu/avx512/loops.c
kernels_libavx512_la_CFLAGS = $(AM_CFLAGS) $(AVX512_CFLAGS)
kernels_libkernels_la_LIBADD += kernels/libavx2.la kernels/libavx512.la
endif
if AARCH64
noinst_LTLIBRARIES += kernels/libneon.la
kernels_libneon_la_SOURCES = kernels/cpu/neon/loops.c
kernels_libneon_la_CFLAGS = $(AM_CFLAGS) $(NEON_CFLAGS)
kernels_libkernels_la_LIBADD += kernels/libneon.la
endif
NEON_CFLAGS = -march=armv8.2-a+dotprod
