# What kvctl, kvctl-chat and kvctl-top share.
noinst_LTLIBRARIES += client/kvctl/libkvctl.la
client_kvctl_libkvctl_la_SOURCES = \
	client/kvctl/cli.c client/kvctl/cli.h \
	client/kvctl/complete/complete.c client/kvctl/complete/complete.h \
	client/kvctl/complete/names.c client/kvctl/complete/names.h \
	client/kvctl/connect.c client/kvctl/connect.h \
	client/kvctl/decoder.c client/kvctl/decoder.h \
	client/kvctl/handover.c client/kvctl/handover.h \
	client/kvctl/input.c client/kvctl/input.h \
	client/kvctl/json.c client/kvctl/json.h \
	client/kvctl/launch.c client/kvctl/launch.h \
	client/kvctl/output.c client/kvctl/output.h \
	client/kvctl/programs.c client/kvctl/programs.h \
	client/kvctl/prompt.c client/kvctl/prompt.h \
	client/kvctl/report.c client/kvctl/report.h \
	client/kvctl/settings.c client/kvctl/settings.h \
	client/kvctl/stream.c client/kvctl/stream.h \
	client/kvctl/table.c client/kvctl/table.h \
	client/kvctl/text_stream.c client/kvctl/text_stream.h
client_kvctl_libkvctl_la_CPPFLAGS = $(AM_CPPFLAGS) -DBINDIR='"$(bindir)"' \
	-DPKGLIBEXECDIR='"$(pkglibexecdir)"'
KVCTL_LIBS = client/kvctl/libkvctl.la client/lib/libclient.la libkv/libwire.la $(BASE_LIBS) \
	$(MSGPACK_LIBS)

bin_PROGRAMS += kvctl
kvctl_SOURCES = \
	client/kvctl/bench/bench.c \
	client/kvctl/bench/cell.c client/kvctl/bench/cell.h \
	client/kvctl/bench/chart.c client/kvctl/bench/chart.h \
	client/kvctl/bench/compare.c client/kvctl/bench/compare.h \
	client/kvctl/bench/curves.c client/kvctl/bench/curves.h \
	client/kvctl/bench/drive.c client/kvctl/bench/drive.h \
	client/kvctl/bench/figures.c client/kvctl/bench/figures.h \
	client/kvctl/bench/options.c client/kvctl/bench/options.h \
	client/kvctl/bench/results.c client/kvctl/bench/results.h \
	client/kvctl/bench/subject.c client/kvctl/bench/subject.h \
	client/kvctl/bench/summary.c client/kvctl/bench/summary.h \
	client/kvctl/bench/svg.c client/kvctl/bench/svg.h \
	client/kvctl/bench/sweep.c client/kvctl/bench/sweep.h \
	client/kvctl/bench/trace.h \
	client/kvctl/bench/workload.c client/kvctl/bench/workload.h \
	client/kvctl/cache.c \
	client/kvctl/commands.h \
	client/kvctl/doctor/daemon.c \
	client/kvctl/doctor/doctor.c client/kvctl/doctor/doctor.h \
	client/kvctl/doctor/driver.c \
	client/kvctl/doctor/files.c \
	client/kvctl/doctor/units.c \
	client/kvctl/gen.c \
	client/kvctl/main.c \
	client/kvctl/map/answers.c client/kvctl/map/answers.h \
	client/kvctl/map/line.c client/kvctl/map/line.h \
	client/kvctl/map/map.c \
	client/kvctl/map/questions.c client/kvctl/map/questions.h \
	client/kvctl/map/window.c client/kvctl/map/window.h \
	client/kvctl/metrics.c \
	client/kvctl/models.c \
	client/kvctl/perplexity.c \
	client/kvctl/plan.c \
	client/kvctl/session/archive.h \
	client/kvctl/session/base64.c client/kvctl/session/base64.h \
	client/kvctl/session/destination.c client/kvctl/session/destination.h \
	client/kvctl/session/export.c \
	client/kvctl/session/import.c \
	client/kvctl/session/reader.c client/kvctl/session/reader.h \
	client/kvctl/session/session.c \
	client/kvctl/status.c \
	client/kvctl/stop.c \
	client/kvctl/template.c \
	client/kvctl/tokenize.c
kvctl_LDADD = $(KVCTL_LIBS)

pkglibexec_PROGRAMS += kvctl-chat
kvctl_chat_SOURCES = \
	client/kvctl/chat/chat.c client/kvctl/chat/chat.h \
	client/kvctl/chat/editor.c client/kvctl/chat/editor.h \
	client/kvctl/chat/history.c client/kvctl/chat/history.h \
	client/kvctl/chat/lines.c client/kvctl/chat/lines.h \
	client/kvctl/chat/main.c \
	client/kvctl/chat/slash.c client/kvctl/chat/slash.h
kvctl_chat_LDADD = $(KVCTL_LIBS) $(EDIT_LIBS)

pkglibexec_PROGRAMS += kvctl-top
kvctl_top_SOURCES = \
	client/kvctl/top/live.c client/kvctl/top/live.h \
	client/kvctl/top/main.c \
	client/kvctl/top/rates.c client/kvctl/top/rates.h \
	client/kvctl/top/screen.c client/kvctl/top/screen.h \
	client/kvctl/top/view.c client/kvctl/top/view.h
kvctl_top_LDADD = $(KVCTL_LIBS) $(NCURSES_LIBS)
