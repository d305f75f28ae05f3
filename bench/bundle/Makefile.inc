GPU_BUNDLE = kvserved-gpu-bundle.tar.gz

# BUNDLE_FLAGS=--rehearsal allows a build without CUDA.
gpu-bundle: all
	$(AM_V_GEN)PYTHONPATH='$(abs_srcdir)' $(PYTHON) -B -m bench.bundle.pack $(BUNDLE_FLAGS) . \
		$(GPU_BUNDLE)

.PHONY: gpu-bundle
CLEANFILES += $(GPU_BUNDLE)
