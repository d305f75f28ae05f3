#include "client/common/complete.h"

#include <ctype.h>
#include <string.h>

#include "client/common/complete_names.h"
#include "common/base/alloc.h"

struct completion {
    const struct cli *cli;
    const char *word;
    size_t start; /* the offset in `word` of the text to complete */
    bool has_candidate, takes_file;
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void offer(const char *value, const char *description, void *context)
{
    struct completion *completion = context;
    if (!starts_with(value, completion->word + completion->start) || strpbrk(value, "\t\n"))
        return;
    CLEANUP(buf_free) struct buf line = {0};
    buf_printf(&line, "%.*s%s\t%s\n", (int)completion->start, completion->word, value, description);
    output_buf(&line);
    completion->has_candidate = true;
}

void complete_command(const char *word, const struct command *command)
{
    offer(command->name, command->summary, &(struct completion){.word = word});
}

void complete_flag(const char *word, const struct flag *flag)
{
    CLEANUP(freep) char *name = xasprintf("--%s", flag->name);
    offer(name, flag->help, &(struct completion){.word = word});
    if (flag->letter)
        offer((char[]){'-', flag->letter, '\0'}, flag->help, &(struct completion){.word = word});
}

static void offer_choices(struct completion *completion, const char *metavar)
{
    CLEANUP(freep) char *choices = xstrdup(metavar);
    const char *comma = strrchr(completion->word + completion->start, ',');
    if (comma && strstr(metavar, ",..."))
        completion->start = comma + 1 - completion->word;
    for (char *rest = choices, *choice; (choice = strsep(&rest, "|,"));)
        if (islower(*choice))
            offer(choice, "", completion);
}

/* The common encodings; iconv knows about a thousand. */
static void offer_encodings(struct completion *completion)
{
    static const char *const encodings[][2] = {
        {"UTF-8", "the default"},
        {"UTF-16LE", "without a byte-order mark"},
        {"UTF-16BE", "without a byte-order mark"},
        {"CP1250", "Windows, Central European"},
        {"CP1251", "Windows, Cyrillic"},
        {"CP1252", "Windows, Western European"},
        {"CP1253", "Windows, Greek"},
        {"CP1254", "Windows, Turkish"},
        {"CP1255", "Windows, Hebrew"},
        {"CP1256", "Windows, Arabic"},
        {"CP932", "Windows, Japanese (Shift-JIS)"},
        {"CP949", "Windows, Korean"},
        {"GB18030", "Simplified Chinese"},
        {"BIG5", "Traditional Chinese"},
        {"EUC-JP", "Japanese"},
        {"ISO-8859-1", "Latin-1"},
        {"KOI8-R", "Russian"},
        {"MACINTOSH", "Mac OS Roman"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(encodings); i++)
        offer(encodings[i][0], encodings[i][1], completion);
}

/* `owner` is the flag or the command that has this value. */
static void offer_values(struct completion *completion, const char *owner, const char *metavar)
{
    static const char *const files[] = {"FILE", "PATH", "DIR", "REF", "OLD", "NEW"};
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        completion->takes_file |= strcmp(metavar, files[i]) == 0;
    if (strcmp(metavar, "REF") == 0)
        names_of_models(completion->cli, offer, completion);
    else if (strcmp(owner, "encoding") == 0)
        offer_encodings(completion);
    else if (strcmp(metavar, "NAME") == 0 && starts_with(owner, "session"))
        names_of_sessions(completion->cli, offer, completion);
    else if (strcmp(metavar, "NAME") == 0 && starts_with(owner, "cache"))
        names_of_pins(completion->cli, offer, completion);
    else
        offer_choices(completion, metavar);
}

static void fall_back_to_files(const struct completion *completion)
{
    if (completion->takes_file && !completion->has_candidate)
        output_string("files\n");
}

void complete_value(const struct cli *cli, const struct flag *flag, const char *word, size_t start)
{
    struct completion completion = {cli, word, .start = start};
    offer_values(&completion, flag->name, flag->argument);
    fall_back_to_files(&completion);
}

/* One form of the operands, such as "NAME [TURNS]", "NAME..." or "show FILE". */
static void offer_operand(struct completion *completion, char *form)
{
    const struct cli *cli = completion->cli;
    int place = 0;
    for (char *rest, *part = strtok_r(form, " ", &rest); part; part = strtok_r(NULL, " ", &rest)) {
        bool is_optional = *part == '[', repeats = strstr(part, "...");
        part += is_optional;
        part[strcspn(part, "].")] = '\0';
        if (place < cli->n_operands) {
            if (islower(*part) && strcmp(part, cli->operands[place]) != 0)
                return;
            place++;
            if (!repeats)
                continue;
        }
        /* An optional NAME is a new name, so complete the operand after it instead. */
        if (!is_optional || strcmp(part, "NAME") != 0) {
            offer_values(completion, cli->usage->command, part);
            return;
        }
    }
}

void complete_operand(const struct cli *cli, const char *word)
{
    struct completion completion = {cli, .word = word};
    CLEANUP(freep) char *forms = xstrdup(cli->usage->operands ?: "");
    for (char *rest = forms, *form; (form = strsep(&rest, "|"));)
        offer_operand(&completion, form);
    fall_back_to_files(&completion);
}
