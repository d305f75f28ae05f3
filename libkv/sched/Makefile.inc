libkv_libkv_la_SOURCES += \
	libkv/sched/admit.c libkv/sched/admit.h \
	libkv/sched/draft.c libkv/sched/draft.h \
	libkv/sched/lookup.c libkv/sched/lookup.h \
	libkv/sched/pace.c libkv/sched/pace.h \
	libkv/sched/residency.c libkv/sched/residency.h \
	libkv/sched/scheduler.c libkv/sched/scheduler.h \
	libkv/sched/sequence.c libkv/sched/sequence.h \
	libkv/sched/share.c libkv/sched/share.h
