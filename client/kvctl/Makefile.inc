bin_PROGRAMS += kvctl
kvctl_SOURCES = \
	client/kvctl/bench/bench.c \
	client/kvctl/bench/cell.c client/kvctl/bench/cell.h \
	client/kvctl/bench/chart.c client/kvctl/bench/chart.h \
	client/kvctl/bench/compare.c client/kvctl/bench/compare.h \
	client/kvctl/bench/curves.c client/kvctl/bench/curves.h \
	client/kvctl/bench/loadgen.c client/kvctl/bench/loadgen.h \
	client/kvctl/bench/metrics.c client/kvctl/bench/metrics.h \
	client/kvctl/bench/options.c client/kvctl/bench/options.h \
	client/kvctl/bench/results.c client/kvctl/bench/results.h \
	client/kvctl/bench/summary.c client/kvctl/bench/summary.h \
	client/kvctl/bench/svg.c client/kvctl/bench/svg.h \
	client/kvctl/bench/sweep.c client/kvctl/bench/sweep.h \
	client/kvctl/bench/target.c client/kvctl/bench/target.h \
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
	client/kvctl/map/input.c client/kvctl/map/input.h \
	client/kvctl/map/line.c client/kvctl/map/line.h \
	client/kvctl/map/map.c \
	client/kvctl/map/output.c client/kvctl/map/output.h \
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
