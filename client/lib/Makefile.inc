# kvctl links these objects statically, so it runs from any prefix and loads one library fewer.
noinst_LTLIBRARIES += client/lib/libclient.la
client_lib_libclient_la_SOURCES = \
	client/lib/client.c \
	client/lib/event.c client/lib/event.h \
	client/lib/request.c client/lib/request.h \
	client/lib/session.c \
	client/lib/tools.c
CLIENT_LIBS = client/lib/libclient.la common/libwire.la common/libcore.la $(MSGPACK_LIBS)

lib_LTLIBRARIES = libkvclient.la
libkvclient_la_SOURCES =
libkvclient_la_LIBADD = $(CLIENT_LIBS)
libkvclient_la_LDFLAGS = -version-info 2:0:2 -Wl,--version-script=$(srcdir)/client/lib/libkvclient.map
EXTRA_libkvclient_la_DEPENDENCIES = client/lib/libkvclient.map

include_HEADERS = client/lib/kvclient.h
pkgconfig_DATA = libkvclient.pc
EXTRA_DIST += client/lib/libkvclient.map
