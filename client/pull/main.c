/* `kvctl pull`. It is a program of its own, so that no other command waits for libcurl to load. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/json.h"
#include "client/pull/pull.h"
#include "client/service.h"

#define USAGE "usage: kvctl pull [--json] [-q|--quiet] [--system] [ID[@REVISION]]\n"

enum { EXIT_USAGE = 2, OPTION_JSON = 256, OPTION_SYSTEM };

static const char help[] =
    USAGE "\n"
          "Downloads a model into the Hugging Face cache and prints its folder.\n"
          "ID is OWNER/NAME or the address of the model's page.\n"
          "The default is " DEFAULT_MODEL ".\n"
          "\n"
          "      --system  into the system service's models instead, as root\n"
          "      --json    print one JSON object instead\n"
          "  -q, --quiet   report nothing but errors\n"
          "  -h, --help    show this help\n"
          "\n"
          "Environment: HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE,\n"
          "HF_HUB_DOWNLOAD_TIMEOUT, CURL_CA_BUNDLE, NO_COLOR.\n";

struct options {
    struct hub_name name;
    bool json, quiet, system, help;
};

static int parse_options(int argc, char **argv, struct options *out, struct error *error)
{
    static const struct option table[] = {
        {"help", no_argument, NULL, 'h'},
        {"json", no_argument, NULL, OPTION_JSON},
        {"quiet", no_argument, NULL, 'q'},
        {"system", no_argument, NULL, OPTION_SYSTEM},
        {0},
    };
    opterr = 0;
    for (int option; (option = getopt_long(argc, argv, "hq", table, NULL)) != -1;) {
        if (option == '?' && optopt && optopt < OPTION_JSON && !strchr("hq", optopt))
            return error_set(error, EINVAL, "unknown option '-%c'", optopt);
        if (option == '?')
            return error_set(error, EINVAL, "unknown option '%s'", argv[optind - 1]);
        out->help |= option == 'h';
        out->json |= option == OPTION_JSON;
        out->quiet |= option == 'q';
        out->system |= option == OPTION_SYSTEM;
    }
    if (argc - optind > 1)
        return error_set(error, EINVAL, "pull takes one model, but '%s' is a second",
                         argv[optind + 1]);
    return hub_parse_name(optind < argc ? argv[optind] : DEFAULT_MODEL, &out->name, error);
}

/* Were stderr closed, a download could take its number and have progress written into it. */
static void occupy_standard_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    closep(&fd);
}

/* Only the cache moves: the token is still the caller's, and is never put where others can read. */
static int use_system_store(struct error *error)
{
    umask(022);
    int r = file_make_folders(SERVICE_MODELS, 0777, error);
    if (r == 0 && access(SERVICE_MODELS, W_OK) < 0)
        r = error_errno(error, "cannot write to " SERVICE_MODELS);
    if (r == -EACCES)
        return error_set(error, EACCES,
                         "you may not write to " SERVICE_MODELS
                         "; --system needs root, so use sudo");
    if (r == 0 && setenv("HF_HUB_CACHE", SERVICE_MODELS, true) < 0)
        r = error_errno(error, "cannot set HF_HUB_CACHE");
    return r;
}

static void note_how_to_serve(const struct hub_name *name, struct progress *progress)
{
    bool is_main = strcmp(name->revision, "main") == 0;
    if (!is_main || strcmp(name->id, DEFAULT_MODEL) != 0)
        progress_note(progress,
                      "to serve it, have `model = %s%s%s` in " SERVICE_CONFIG
                      ", and run `systemctl try-reload-or-restart kvserved`",
                      name->id, is_main ? "" : "@", is_main ? "" : name->revision);
}

static void print_json(const struct hub_name *name, const struct pull_result *result)
{
    CLEANUP(json_object_putp) struct json_object *object = json_object_new_object();
    json_object_object_add(object, "model", json_object_new_string(name->id));
    json_object_object_add(object, "revision", json_object_new_string(name->revision));
    json_object_object_add(object, "commit", json_object_new_string(result->commit));
    json_object_object_add(object, "folder", json_object_new_string(result->folder));
    json_object_object_add(object, "downloaded_bytes",
                           json_object_new_uint64(result->downloaded_bytes));
    json_object_object_add(object, "offline", json_object_new_boolean(result->offline));
    puts(json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE));
}

static int close_stdout(void)
{
    if (!ferror(stdout) && fclose(stdout) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "kvctl: cannot write to standard output: %s\n", strerror(errno));
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    occupy_standard_descriptors();
    signal(SIGXFSZ, SIG_IGN); /* A limit on file size is then reported like a full disk. */

    struct options options = {0};
    struct error error;
    if (parse_options(argc, argv, &options, &error) < 0) {
        fprintf(stderr, "kvctl: %s\n" USAGE, error.message);
        return EXIT_USAGE;
    }
    if (options.help) {
        fputs(help, stdout);
        return close_stdout();
    }

    struct progress progress = progress_make(options.quiet);
    struct pull_result result;
    if ((options.system && use_system_store(&error) < 0) ||
        pull_model(&options.name, &progress, &result, &error) < 0) {
        fprintf(stderr, "kvctl: cannot pull %s: %s\n", options.name.id, error.message);
        return EXIT_FAILURE;
    }
    if (options.system)
        note_how_to_serve(&options.name, &progress);
    if (options.json)
        print_json(&options.name, &result);
    else
        puts(result.folder);
    free(result.folder);
    return close_stdout();
}
