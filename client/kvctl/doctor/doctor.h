/* What the checks of `kvctl doctor` share. They change nothing, and start no private daemon. */
#pragma once

#include "client/common/connect.h"

enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_PROBLEM };

struct doctor {
    const struct cli *cli;
    int timeout_s;
    kvc_client *client;
    kvc_event *status; /* or NULL, if no daemon answered */
    bool uses_service; /* whether the system service is what kvctl talks to, or would */
    const char *check; /* the name of the one under way */
    struct json_object *findings;
    int n_problems;
};

/* Adds a finding of the check under way. All but a good one are followed by doctor_mend. */
void doctor_find(struct doctor *doctor, enum verdict verdict, const char *format, ...) PRINTF(3, 4);
void doctor_mend(struct doctor *doctor, const char *format, ...) PRINTF(2, 3);

/* The path of the user's own kvserved.conf, or NULL if they have none. The caller frees. */
char *doctor_user_config(void);

/* The first fills in `status` and `uses_service`. */
void doctor_check_socket(struct doctor *doctor);
void doctor_check_permissions(struct doctor *doctor);
void doctor_check_units(struct doctor *doctor);
void doctor_check_configuration(struct doctor *doctor);
void doctor_check_driver(struct doctor *doctor);
void doctor_check_models(struct doctor *doctor);
