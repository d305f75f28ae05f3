check_PROGRAMS += tests/unit/hub.test
tests_unit_hub_test_SOURCES = tests/unit/hub.c
tests_unit_hub_test_LDADD = $(BASE_LIBS) $(CMOCKA_LIBS)
TESTS += tests/unit/hub.test
