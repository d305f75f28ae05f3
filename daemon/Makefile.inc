bin_PROGRAMS += kvserved
OPTIONS_FILES = \
	daemon/config/account.c daemon/config/account.h \
	daemon/config/options.c daemon/config/options.h \
	daemon/config/policy.c daemon/config/policy.h \
	daemon/config/reader.c daemon/config/reader.h \
	daemon/config/settings.c daemon/config/settings.h \
	daemon/config/trim.h
kvserved_SOURCES = $(OPTIONS_FILES) \
	daemon/core/compute.c daemon/core/compute.h \
	daemon/core/daemon.c daemon/core/daemon.h \
	daemon/core/log.c daemon/core/log.h \
	daemon/core/timer.h \
	daemon/tenants/metrics.h \
	daemon/tenants/store_workers.c daemon/tenants/store_workers.h \
	daemon/tenants/tenant.c daemon/tenants/tenant.h \
	daemon/models/load.c daemon/models/load.h \
	daemon/models/models.c daemon/models/models.h \
	daemon/models/published.c daemon/models/published.h \
	daemon/models/served.h \
	daemon/models/swap.c daemon/models/swap.h \
	daemon/models/tenant_load.c daemon/models/tenant_load.h \
	daemon/net/connection.c daemon/net/connection.h \
	daemon/net/convert.c daemon/net/convert.h \
	daemon/net/listener.c daemon/net/listener.h \
	daemon/request/backpressure.c daemon/request/backpressure.h \
	daemon/request/charge.c daemon/request/charge.h \
	daemon/request/chat_params.c daemon/request/chat_params.h \
	daemon/request/dispatch.c daemon/request/dispatch.h \
	daemon/request/generation.c daemon/request/generation.h \
	daemon/request/operation.h \
	daemon/request/params.c daemon/request/params.h \
	daemon/request/prepare.c daemon/request/prepare.h \
	daemon/request/request.c daemon/request/request.h \
	daemon/request/start.c daemon/request/start.h \
	daemon/request/table.c daemon/request/table.h \
	daemon/sessions/affinity.c daemon/sessions/affinity.h \
	daemon/sessions/lock.c daemon/sessions/lock.h \
	daemon/sessions/orphans.c daemon/sessions/orphans.h \
	daemon/sessions/pinning.c daemon/sessions/pinning.h \
	daemon/sessions/session_events.c daemon/sessions/session_events.h \
	daemon/sessions/session_model.c daemon/sessions/session_model.h \
	daemon/sessions/session_op.c daemon/sessions/session_op.h \
	daemon/expiry/expirer.c daemon/expiry/expirer.h \
	daemon/expiry/expiry.c daemon/expiry/expiry.h \
	daemon/ops/cache_clear.c \
	daemon/ops/cache_list.c \
	daemon/ops/cache_pin.c \
	daemon/ops/cache_unpin.c \
	daemon/ops/control.c \
	daemon/ops/detokenize.c \
	daemon/ops/generate.c daemon/ops/generate.h \
	daemon/ops/generate_cache_key.c \
	daemon/ops/generate_session.c \
	daemon/ops/hello.c \
	daemon/ops/metrics.c \
	daemon/ops/pins.h \
	daemon/ops/plan.c \
	daemon/ops/score.c \
	daemon/ops/session_export.c \
	daemon/ops/session_fork.c \
	daemon/ops/session_import.c \
	daemon/ops/session_list.c \
	daemon/ops/session_pin.c \
	daemon/ops/session_rewind.c \
	daemon/ops/session_rm.c \
	daemon/ops/session_show.c \
	daemon/ops/session_unpin.c \
	daemon/ops/status.c daemon/ops/status.h \
	daemon/ops/stop.c \
	daemon/ops/table.c daemon/ops/table.h \
	daemon/ops/template.c \
	daemon/ops/tokenize.c \
	daemon/check_config.c daemon/check_config.h \
	daemon/main.c \
	daemon/pin_sweep.c daemon/pin_sweep.h \
	daemon/reload.c daemon/reload.h \
	daemon/server.c daemon/server.h \
	daemon/systemd.c daemon/systemd.h
kvserved_LDADD = common/libwire.la $(ENGINE_LIBS) $(EVENT_LIBS) $(INIH_LIBS) $(MSGPACK_LIBS) \
	$(SYSTEMD_LIBS)

# For test programs that link the daemon under a main of their own.
DAEMON_OBJECTS = $(filter-out daemon/main.%,$(kvserved_OBJECTS))
