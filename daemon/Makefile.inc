bin_PROGRAMS += kvserved
kvserved_SOURCES = \
	daemon/compute.c daemon/compute.h \
	daemon/connection.c daemon/connection.h \
	daemon/generate.c daemon/generate.h \
	daemon/listener.c daemon/listener.h \
	daemon/log.c daemon/log.h \
	daemon/main.c \
	daemon/models.c daemon/models.h \
	daemon/ops.c daemon/ops.h \
	daemon/options.c daemon/options.h \
	daemon/params.c daemon/params.h \
	daemon/request.c daemon/request.h \
	daemon/server.c daemon/server.h \
	daemon/status.c daemon/status.h \
	daemon/text.c daemon/text.h \
	daemon/worker.c daemon/worker.h
kvserved_LDADD = libkv/libwire.la $(ENGINE_LIBS) $(EVENT_LIBS) $(MSGPACK_LIBS)
