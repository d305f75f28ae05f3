bin_PROGRAMS += kvctl
kvctl_SOURCES = \
	client/kvctl/cli.c client/kvctl/cli.h \
	client/kvctl/commands.h \
	client/kvctl/connect.c client/kvctl/connect.h \
	client/kvctl/gen.c \
	client/kvctl/input.c client/kvctl/input.h \
	client/kvctl/json.c client/kvctl/json.h \
	client/kvctl/main.c \
	client/kvctl/models.c \
	client/kvctl/output.c client/kvctl/output.h \
	client/kvctl/programs.c client/kvctl/programs.h \
	client/kvctl/pull.c \
	client/kvctl/status.c \
	client/kvctl/stop.c \
	client/kvctl/stream.c client/kvctl/stream.h \
	client/kvctl/template.c \
	client/kvctl/tokenize.c
kvctl_CPPFLAGS = $(AM_CPPFLAGS) -DBINDIR='"$(bindir)"' -DPKGLIBEXECDIR='"$(pkglibexecdir)"'
kvctl_LDADD = client/lib/libclient.la libkv/libwire.la $(BASE_LIBS) $(MSGPACK_LIBS)
