pkglibexec_PROGRAMS += kvctl-pull
kvctl_pull_SOURCES = \
	client/pull/blob.c client/pull/blob.h \
	client/pull/download.c client/pull/download.h \
	client/pull/gguf.c client/pull/gguf.h \
	client/pull/http.c client/pull/http.h \
	client/pull/main.c \
	client/pull/progress.c client/pull/progress.h \
	client/pull/pull.c client/pull/pull.h \
	client/pull/remote.c client/pull/remote.h \
	client/pull/retry.c client/pull/retry.h \
	client/pull/settings.c client/pull/settings.h \
	client/pull/store.c client/pull/store.h \
	client/pull/support.c client/pull/support.h \
	client/pull/system.c client/pull/system.h \
	client/pull/templates.c client/pull/templates.h
kvctl_pull_LDADD = $(ENGINE_LIBS) $(CURL_LIBS)
