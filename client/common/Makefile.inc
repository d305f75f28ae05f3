# Code shared by kvctl and its helper programs.
noinst_LTLIBRARIES += client/common/libcommon.la
client_common_libcommon_la_SOURCES = \
	client/common/cli.c client/common/cli.h \
	client/common/complete.c client/common/complete.h \
	client/common/complete_names.c client/common/complete_names.h \
	client/common/connect.c client/common/connect.h \
	client/common/decoder.c client/common/decoder.h \
	client/common/input.c client/common/input.h \
	client/common/json.c client/common/json.h \
	client/common/launch.c client/common/launch.h \
	client/common/migration.c client/common/migration.h \
	client/common/output.c client/common/output.h \
	client/common/programs.c client/common/programs.h \
	client/common/prompt.c client/common/prompt.h \
	client/common/report.c client/common/report.h \
	client/common/service.h \
	client/common/settings.c client/common/settings.h \
	client/common/stream.c client/common/stream.h \
	client/common/table.c client/common/table.h \
	client/common/text_stream.c client/common/text_stream.h
client_common_libcommon_la_CPPFLAGS = $(AM_CPPFLAGS) -DBINDIR='"$(bindir)"' \
	-DPKGLIBEXECDIR='"$(pkglibexecdir)"'
KVCTL_LIBS = client/common/libcommon.la client/lib/libclient.la common/libwire.la $(BASE_LIBS) \
	$(MSGPACK_LIBS)
