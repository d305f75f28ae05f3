libkv_libkv_la_SOURCES += \
	libkv/cache/account.h \
	libkv/cache/cache.c libkv/cache/cache.h \
	libkv/cache/disk.c libkv/cache/disk.h \
	libkv/cache/index.c libkv/cache/index.h \
	libkv/cache/key.c libkv/cache/key.h \
	libkv/cache/record.c libkv/cache/record.h \
	libkv/cache/retention.c libkv/cache/retention.h \
	libkv/cache/tiers.c libkv/cache/tiers.h
