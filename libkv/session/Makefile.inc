libkv_libkv_la_SOURCES += \
	libkv/session/database.c libkv/session/database.h \
	libkv/session/dbfile.c libkv/session/dbfile.h \
	libkv/session/holds.c libkv/session/holds.h \
	libkv/session/memory_keys.c libkv/session/memory_keys.h \
	libkv/session/pins.c libkv/session/pins.h \
	libkv/session/prompt.c libkv/session/prompt.h \
	libkv/session/reply_cache.c libkv/session/reply_cache.h \
	libkv/session/session.c libkv/session/session.h \
	libkv/session/session_remove.c \
	libkv/session/store.c libkv/session/store.h \
	libkv/session/stored_keys.c libkv/session/stored_keys.h \
	libkv/session/transcript.c libkv/session/transcript.h
