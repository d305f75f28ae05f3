/* What the checks of `kvctl doctor` share. They change nothing, and start no private daemon. */
#pragma once

#include "client/common/connect.h"

enum severity { SEVERITY_OK, SEVERITY_WARNING, SEVERITY_PROBLEM };

struct doctor {
    const struct cli *cli;
    int timeout_s;
    kvc_client *client;
    kvc_event *status; /* or NULL, if no daemon answered */
    bool uses_service; /* whether the system service is what kvctl talks to, or would */
    const char *check; /* the name of the running check */
    struct json_object *findings;
    int n_problems;
};

/* Adds a finding to the running check. Follow a warning or problem with doctor_suggest_fix. */
void doctor_report(struct doctor *doctor, enum severity severity, const char *format, ...)
    PRINTF(3, 4);
void doctor_suggest_fix(struct doctor *doctor, const char *format, ...) PRINTF(2, 3);

/* The path of the user's own kvserved.conf, or NULL if they have none. The caller frees. */
char *doctor_user_config(void);

/* doctor_check_socket runs first, and sets `status` and `uses_service` for the others. */
void doctor_check_socket(struct doctor *doctor);
void doctor_check_permissions(struct doctor *doctor);
void doctor_check_units(struct doctor *doctor);
void doctor_check_configuration(struct doctor *doctor);
void doctor_check_driver(struct doctor *doctor);
void doctor_check_models(struct doctor *doctor);
