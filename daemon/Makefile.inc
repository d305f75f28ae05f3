bin_PROGRAMS += kvserved
OPTIONS_FILES = \
	daemon/config/account.c daemon/config/account.h \
	daemon/config/reader.c daemon/config/reader.h \
	daemon/config/settings.c daemon/config/settings.h \
	daemon/config/trim.h \
	daemon/options.c daemon/options.h \
	daemon/policy.c daemon/policy.h
kvserved_SOURCES = $(OPTIONS_FILES) \
	daemon/charge.c daemon/charge.h \
	daemon/compute.c daemon/compute.h \
	daemon/config/check.c daemon/config/check.h \
	daemon/connection.c daemon/connection.h \
	daemon/convert.c daemon/convert.h \
	daemon/demands.c daemon/demands.h \
	daemon/generate.c daemon/generate.h \
	daemon/hello.c daemon/hello.h \
	daemon/listener.c daemon/listener.h \
	daemon/load.c daemon/load.h \
	daemon/log.c daemon/log.h \
	daemon/main.c \
	daemon/metrics.c daemon/metrics.h \
	daemon/models.c daemon/models.h \
	daemon/ops.c daemon/ops.h \
	daemon/params.c daemon/params.h \
	daemon/plan.c daemon/plan.h \
	daemon/published.c daemon/published.h \
	daemon/relay.c daemon/relay.h \
	daemon/reload.c daemon/reload.h \
	daemon/request.c daemon/request.h \
	daemon/score.c daemon/score.h \
	daemon/server.c daemon/server.h \
	daemon/service.c daemon/service.h \
	daemon/session/affinity.c daemon/session/affinity.h \
	daemon/session/cache.c daemon/session/cache.h \
	daemon/session/classes.h \
	daemon/session/clear.c \
	daemon/session/expirer.c daemon/session/expirer.h \
	daemon/session/expiry.c daemon/session/expiry.h \
	daemon/session/export.c \
	daemon/session/import.c \
	daemon/session/keyed.c \
	daemon/session/manage.c \
	daemon/session/pin.c \
	daemon/session/queue.c daemon/session/queue.h \
	daemon/session/turn.c \
	daemon/session/visit.c daemon/session/visit.h \
	daemon/session/workers.c daemon/session/workers.h \
	daemon/status.c daemon/status.h \
	daemon/swap.c daemon/swap.h \
	daemon/tenant.c daemon/tenant.h \
	daemon/text.c daemon/text.h
kvserved_LDADD = common/libwire.la $(ENGINE_LIBS) $(EVENT_LIBS) $(INIH_LIBS) $(MSGPACK_LIBS) \
	$(SYSTEMD_LIBS)
