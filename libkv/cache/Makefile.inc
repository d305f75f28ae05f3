libkv_libkv_la_SOURCES += \
	libkv/cache/account.h \
	libkv/cache/cache.c libkv/cache/cache.h \
	libkv/cache/disk.c libkv/cache/disk.h \
	libkv/cache/eviction.c libkv/cache/eviction.h \
	libkv/cache/groups.c libkv/cache/groups.h \
	libkv/cache/key.c libkv/cache/key.h \
	libkv/cache/offloader.c libkv/cache/offloader.h \
	libkv/cache/page.h \
	libkv/cache/pins.c libkv/cache/pins.h \
	libkv/cache/prefix_index.c libkv/cache/prefix_index.h \
	libkv/cache/record.c libkv/cache/record.h \
	libkv/cache/retention.c libkv/cache/retention.h \
	libkv/cache/tiers.c libkv/cache/tiers.h \
	libkv/cache/tiers_disk.c \
	libkv/cache/tiers_internal.h \
	libkv/cache/tiers_lru.c \
	libkv/cache/tiers_scan.c
