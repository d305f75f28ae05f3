/* `kvctl pull`. It is a program of its own, so that no other command waits for libcurl to load. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "client/common/service.h"
#include "client/pull/blob.h"
#include "client/pull/pull.h"
#include "client/pull/support.h"
#include "client/pull/system.h"
#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/catalog/catalog.h"
#include "common/catalog/ollama.h"

#define USAGE "usage: kvctl pull [--force] [--json] [-q|--quiet] [--system] [ID[:TAG][@REVISION]]\n"

enum { EXIT_USAGE = 2, OPTION_JSON = 256, OPTION_FORCE, OPTION_SYSTEM };

static const char help[] =
    USAGE "\n"
          "Downloads a model into the Hugging Face cache and prints its path.\n"
          "ID is OWNER/NAME or the address of the model's page.\n"
          "TAG picks a GGUF file, by its type (such as Q4_K_M) or by its name.\n"
          "What Ollama has already is used where it is.\n"
          "The default is " DEFAULT_MODEL ".\n"
          "\n"
          "      --force   take even a model that " PACKAGE_NAME " cannot run\n"
          "      --system  into the system service's models instead, as root\n"
          "      --json    print one JSON object instead\n"
          "  -q, --quiet   report nothing but errors\n"
          "  -h, --help    show this help\n"
          "\n"
          "Environment: HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE,\n"
          "HF_HUB_DOWNLOAD_TIMEOUT, CURL_CA_BUNDLE, OLLAMA_MODELS, NO_COLOR.\n";

struct options {
    const char *ref;
    struct hub_name name; /* empty if `ref` is a name that only Ollama knows */
    struct pull_options pull;
    bool json, quiet, help;
};

static int parse_options(int argc, char **argv, struct options *out, struct error *error)
{
    static const struct option table[] = {
        {"force", no_argument, NULL, OPTION_FORCE},   {"help", no_argument, NULL, 'h'},
        {"json", no_argument, NULL, OPTION_JSON},     {"quiet", no_argument, NULL, 'q'},
        {"system", no_argument, NULL, OPTION_SYSTEM}, {0},
    };
    opterr = 0;
    for (int option, index;
         index = -1, (option = getopt_long(argc, argv, "hq", table, &index)) != -1;) {
        if (option == '?' && optopt && optopt < OPTION_JSON && !strchr("hq", optopt))
            return error_set(error, EINVAL, "unknown option '-%c'", optopt);
        if (option == '?')
            return error_set(error, EINVAL, "unknown option '%s'", argv[optind - 1]);
        if (index >= 0 && strcmp(argv[optind - 1] + strlen("--"), table[index].name) != 0)
            return error_set(error, EINVAL, "%s is not an option; write --%s in full",
                             argv[optind - 1], table[index].name);
        out->help |= option == 'h';
        out->json |= option == OPTION_JSON;
        out->quiet |= option == 'q';
        out->pull.force |= option == OPTION_FORCE;
        out->pull.system |= option == OPTION_SYSTEM;
    }
    if (argc - optind > 1)
        return error_set(error, EINVAL, "pull takes one model, but '%s' is a second",
                         argv[optind + 1]);
    out->ref = optind < argc ? argv[optind] : DEFAULT_MODEL;
    int r = hub_parse_name(out->ref, &out->name, error);
    CLEANUP(freep) char *path = NULL;
    return r < 0 && ollama_find(out->ref, &path, &(struct error){0}) == -ESRCH ? r : 0;
}

/* If stderr were closed, a download could get descriptor 2 and have progress written into it. */
static void occupy_standard_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    closep(&fd);
}

/* -ESRCH unless `-m` would take the model from Ollama's store, which leaves nothing to fetch. */
static int find_in_ollama(const struct options *options, struct progress *progress,
                          struct pull_result *out, struct error *error)
{
    CLEANUP(freep) char *pulled = NULL;
    if (*options->name.id && catalog_find_pulled(&options->name, &pulled, error) == 0)
        return -ESRCH;
    int r = ollama_find(options->ref, &out->file, error);
    if (r < 0)
        return r;
    out->folder = xmemdup(out->file, strrchr(out->file, '/') - out->file);
    out->offline = true;
    progress_note(progress, "using Ollama's copy where it is; `ollama pull` keeps it up to date");
    return 0;
}

static int pull(const struct options *options, struct progress *progress, struct pull_result *out,
                struct error *error)
{
    const struct hub_name *name = &options->name;
    blob_replace_symlinks(progress);
    int r = find_in_ollama(options, progress, out, error);
    bool has_owner = strchr(name->id, '/');
    if (r == 0)
        return options->pull.force ? 0 : support_check_path(out->file, error);
    if (r != -ESRCH && !has_owner)
        return r;
    if (r != -ESRCH)
        progress_note(progress, "%s", error->message);
    if (!has_owner && (*name->tag || !*name->id))
        return error_set(error, ENOENT, "name it as OWNER/NAME:TAG on the hub%s",
                         options->pull.system ? ", since the service keeps its own copy"
                                              : ", or get Ollama's by `ollama pull`");
    return pull_model(name, &options->pull, progress, out, error);
}

/* ID[:TAG], as the user would write it. The caller frees. */
static char *tagged_id(const struct options *options)
{
    const struct hub_name *name = &options->name;
    return xasprintf("%s%s%s", *name->id ? name->id : options->ref, *name->tag ? ":" : "",
                     name->tag);
}

static void note_how_to_serve(const char *model, const char *revision, struct progress *progress)
{
    bool is_main = strcmp(revision, "main") == 0;
    if (!is_main || strcmp(model, DEFAULT_MODEL) != 0)
        progress_note(progress,
                      "to serve it, have `model = %s%s%s` in " SERVICE_CONFIG
                      ", and run `systemctl try-reload-or-restart kvserved`",
                      model, is_main ? "" : "@", is_main ? "" : revision);
}

static void print_json(const char *model, const char *revision, const struct pull_result *result)
{
    CLEANUP(json_object_putp) struct json_object *object = json_object_new_object();
    json_object_object_add(object, "model", json_object_new_string(model));
    json_object_object_add(object, "revision", json_object_new_string(revision));
    json_object_object_add(object, "commit", json_object_new_string(result->commit));
    json_object_object_add(object, "folder", json_object_new_string(result->folder));
    if (result->file)
        json_object_object_add(object, "file", json_object_new_string(result->file));
    json_object_object_add(object, "downloaded_bytes",
                           json_object_new_uint64(result->downloaded_bytes));
    json_object_object_add(object, "offline", json_object_new_boolean(result->offline));
    CLEANUP(freep) char *text = json_to_string(object, JSON_MINIMAL);
    puts(text);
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
    signal(SIGPIPE, SIG_IGN); /* The download goes on if stderr's reader exits. */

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
    CLEANUP(pull_result_free) struct pull_result result = {0};
    CLEANUP(freep) char *model = tagged_id(&options);
    if ((options.pull.system && system_use_store(&error) < 0) ||
        pull(&options, &progress, &result, &error) < 0) {
        fprintf(stderr, "kvctl: cannot pull %s: %s\n", model, error.message);
        return EXIT_FAILURE;
    }
    if (options.pull.system)
        note_how_to_serve(model, options.name.revision, &progress);
    if (options.json)
        print_json(model, options.name.revision, &result);
    else
        puts(result.file ?: result.folder);
    return close_stdout();
}
