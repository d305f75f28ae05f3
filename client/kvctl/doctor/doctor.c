/* kvctl doctor: runs each check, and prints its findings and their fixes. */
#include "client/kvctl/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/common/json.h"
#include "client/kvctl/commands.h"
#include "common/base/encoding.h"
#include "common/base/file.h"

enum { TIMEOUT_S = 60 };

static const struct flag flags[] = {
    {"wait", 0, "SECONDS", "how long the daemon may take to answer (60)"},
};

static const struct usage usage = {
    "doctor", .summary = "Checks this set-up, and says how to mend what is wrong.", .flags = flags,
    .n_flags = ARRAY_SIZE(flags)};

static const struct {
    const char *name;
    void (*run)(struct doctor *doctor);
} checks[] = {
    {"socket", doctor_check_socket}, {"permissions", doctor_check_permissions},
    {"units", doctor_check_units},   {"configuration", doctor_check_configuration},
    {"driver", doctor_check_driver}, {"models", doctor_check_models},
};

/* Sets `key` in the latest finding. A path in the text may be invalid UTF-8, so it is sanitised. */
PRINTF(3, 0)
static void add_text(struct doctor *doctor, const char *key, const char *format, va_list arguments)
{
    char line[2048];
    vsnprintf(line, sizeof line, format, arguments);
    CLEANUP(buf_free) struct buf text = {0};
    buf_add_string(&text, line);
    encoding_sanitize_utf8(&text);
    size_t last = json_length(doctor->findings) - 1;
    json_object_object_add(json_object_array_get_idx(doctor->findings, last), key,
                           json_object_new_string(buf_string(&text)));
}

void doctor_report(struct doctor *doctor, enum severity severity, const char *format, ...)
{
    static const char *const severities[] = {"ok", "warning", "problem"};
    struct json_object *finding = json_object_new_object();
    json_object_object_add(finding, "check", json_object_new_string(doctor->check));
    json_object_object_add(finding, "verdict", json_object_new_string(severities[severity]));
    json_object_array_add(doctor->findings, finding);
    doctor->n_problems += severity == SEVERITY_PROBLEM;

    va_list arguments;
    va_start(arguments, format);
    add_text(doctor, "message", format, arguments);
    va_end(arguments);
}

void doctor_suggest_fix(struct doctor *doctor, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_text(doctor, "mend", format, arguments);
    va_end(arguments);
}

static void add_line(struct buf *out, const char *severity, const char *label, const char *text)
{
    buf_printf(out, "%-8s %-14s ", severity, label);
    output_escape(out, text, strlen(text), OUTPUT_ONE_LINE);
    buf_add_string(out, "\n");
}

static int print_findings(struct json_object *findings)
{
    CLEANUP(buf_free) struct buf out = {0};
    for (size_t i = 0; i < json_length(findings); i++) {
        struct json_object *finding = json_object_array_get_idx(findings, i);
        add_line(&out, json_get_string(finding, "verdict"), json_get_string(finding, "check"),
                 json_get_string(finding, "message"));
        if (json_get(finding, "mend"))
            add_line(&out, "", "  to mend:", json_get_string(finding, "mend"));
    }
    return output_buf(&out);
}

int doctor_main(int argc, char **argv)
{
    CLEANUP(cli_free) struct cli cli;
    int status = cli_parse(&usage, argc, argv, &cli);
    int64_t timeout_s = TIMEOUT_S;
    if (status != CLI_CONTINUE || (status = cli_integer(&cli, 0, 1, INT32_MAX, &timeout_s)))
        return status;

    CLEANUP(kvc_freep) kvc_client *client = kvc_new();
    struct doctor doctor = {&cli, (int)timeout_s, client, .findings = json_object_new_array()};
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
        doctor.check = checks[i].name;
        checks[i].run(&doctor);
    }
    kvc_event_free(doctor.status);

    CLEANUP(json_object_putp) struct json_object *report = json_object_new_object();
    json_object_object_add(report, "problems", json_object_new_int(doctor.n_problems));
    json_object_object_add(report, "findings", doctor.findings);
    status = cli.json ? json_print(report) : print_findings(doctor.findings);
    return status ?: doctor.n_problems ? EXIT_FAILURE : EXIT_SUCCESS;
}
