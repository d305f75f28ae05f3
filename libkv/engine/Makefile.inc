libkv_libkv_la_SOURCES += \
	libkv/engine/cache_command.c libkv/engine/cache_command.h \
	libkv/engine/engine.c libkv/engine/engine.h \
	libkv/engine/event.c libkv/engine/event.h \
	libkv/engine/history.c libkv/engine/history.h \
	libkv/engine/job.c libkv/engine/job.h \
	libkv/engine/runner.c libkv/engine/runner.h \
	libkv/engine/sizing.c libkv/engine/sizing.h \
	libkv/engine/stats_snapshot.c libkv/engine/stats_snapshot.h
