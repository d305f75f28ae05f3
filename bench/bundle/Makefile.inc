GPU_BUNDLE = kvserved-gpu-bundle.tar.gz

gpu-bundle: all
	$(AM_V_GEN)PYTHONPATH='$(abs_srcdir)' $(PYTHON) -B -m bench.bundle.pack . $(GPU_BUNDLE)

.PHONY: gpu-bundle
CLEANFILES += $(GPU_BUNDLE)
