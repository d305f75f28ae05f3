libkv_libkv_la_SOURCES += \
	libkv/sched/admission.c libkv/sched/admission.h \
	libkv/sched/draft.c libkv/sched/draft.h \
	libkv/sched/fair_queue.c libkv/sched/fair_queue.h \
	libkv/sched/follow.c libkv/sched/follow.h \
	libkv/sched/group_tables.c libkv/sched/group_tables.h \
	libkv/sched/prompt_lookup.c libkv/sched/prompt_lookup.h \
	libkv/sched/rebalance.c libkv/sched/rebalance.h \
	libkv/sched/residency.c libkv/sched/residency.h \
	libkv/sched/scheduler.c libkv/sched/scheduler.h \
	libkv/sched/sequence.c libkv/sched/sequence.h \
	libkv/sched/snapshot.c libkv/sched/snapshot.h \
	libkv/sched/step_budget.c libkv/sched/step_budget.h \
	libkv/sched/step_cost.c libkv/sched/step_cost.h
