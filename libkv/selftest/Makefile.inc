libkv_libkv_la_SOURCES += \
	libkv/selftest/comparison.c libkv/selftest/comparison.h \
	libkv/selftest/invariance.c libkv/selftest/invariance.h \
	libkv/selftest/transformer.c libkv/selftest/transformer.h \
	libkv/selftest/random_block.c libkv/selftest/random_block.h \
	libkv/selftest/same_bits.c libkv/selftest/same_bits.h \
	libkv/selftest/one_table.c libkv/selftest/one_table.h \
	libkv/selftest/selftest.c libkv/selftest/selftest.h \
	libkv/selftest/test_experts.c libkv/selftest/test_experts.h \
	libkv/selftest/test_model.c libkv/selftest/test_model.h
