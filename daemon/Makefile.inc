bin_PROGRAMS += kvserved
OPTIONS_FILES = \
	daemon/config/account.c daemon/config/account.h \
	daemon/config/reader.c daemon/config/reader.h \
	daemon/config/settings.c daemon/config/settings.h \
	daemon/config/trim.h \
	daemon/config/options.c daemon/config/options.h \
	daemon/config/policy.c daemon/config/policy.h
kvserved_SOURCES = $(OPTIONS_FILES) \
	daemon/request/charge.c daemon/request/charge.h \
	daemon/config/compute.c daemon/config/compute.h \
	daemon/config/check.c daemon/config/check.h \
	daemon/net/connection.c daemon/net/connection.h \
	daemon/net/convert.c daemon/net/convert.h \
	daemon/ops/generate_reply.c daemon/ops/generate_reply.h \
	daemon/ops/generate.c daemon/ops/generate.h \
	daemon/ops/hello.c daemon/ops/hello.h \
	daemon/net/listener.c daemon/net/listener.h \
	daemon/models/load.c daemon/models/load.h \
	daemon/core/log.c daemon/core/log.h \
	daemon/main.c \
	daemon/ops/metrics.c daemon/ops/metrics.h \
	daemon/models/models.c daemon/models/models.h \
	daemon/request/dispatch.c daemon/request/dispatch.h \
	daemon/request/params.c daemon/request/params.h \
	daemon/ops/plan.c daemon/ops/plan.h \
	daemon/models/published.c daemon/models/published.h \
	daemon/request/relay.c daemon/request/relay.h \
	daemon/reload.c daemon/reload.h \
	daemon/request/request.c daemon/request/request.h \
	daemon/ops/score.c daemon/ops/score.h \
	daemon/server.c daemon/server.h \
	daemon/systemd.c daemon/systemd.h \
	daemon/sessions/affinity.c daemon/sessions/affinity.h \
	daemon/ops/cache_list.c daemon/ops/cache_list.h \
	daemon/ops/classes.h \
	daemon/ops/cache_clear.c \
	daemon/expiry/expirer.c daemon/expiry/expirer.h \
	daemon/expiry/expiry.c daemon/expiry/expiry.h \
	daemon/ops/session_export.c \
	daemon/ops/session_import.c \
	daemon/ops/generate_keyed.c \
	daemon/ops/manage.c \
	daemon/ops/pin.c \
	daemon/sessions/queue.c daemon/sessions/queue.h \
	daemon/ops/generate_session.c \
	daemon/sessions/session_op.c daemon/sessions/session_op.h \
	daemon/tenants/store_workers.c daemon/tenants/store_workers.h \
	daemon/ops/status.c daemon/ops/status.h \
	daemon/models/swap.c daemon/models/swap.h \
	daemon/tenants/tenant.c daemon/tenants/tenant.h \
	daemon/ops/text.c daemon/ops/text.h
kvserved_LDADD = common/libwire.la $(ENGINE_LIBS) $(EVENT_LIBS) $(INIH_LIBS) $(MSGPACK_LIBS) \
	$(SYSTEMD_LIBS)
