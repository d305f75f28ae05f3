/* Renders a conversation with the variables that transformers' apply_chat_template passes. */
#include <ctype.h>
#include <errno.h>

#include "libkv/chat/template_private.h"
#include "libkv/chat/template_values.h"
#include "libkv/jinja/dict.h"

/* Some templates scan the whole conversation for each message; this allows thousands. */
enum { STEPS_MAX = 500 * 1000 * 1000, MEMORY_BYTES_MAX = 512 << 20 };

struct rendering {
    const struct chat_template *chat;
    const struct template *template;
    const struct chat_input *input;
    struct prompt *out;
};

bool chat_template_mentions(const struct chat_template *chat, const char *text)
{
    for (size_t i = 0; i < N_CHAT_TEMPLATES; i++) {
        const struct buf *source = &chat->templates[i].source;
        if (memmem(buf_string(source), source->size, text, strlen(text)))
            return true;
    }
    return false;
}

static struct dict *make_inputs(struct vm *vm, const struct rendering *rendering)
{
    const struct chat_input *input = rendering->input;
    struct dict *inputs = dict_new(vm);
    for (size_t i = 0; i < rendering->chat->n_tokens; i++) {
        const struct chat_token *token = &rendering->chat->tokens[i];
        dict_set_name(vm, inputs, token->name,
                      value_string(str_new(vm, buf_string(&token->text), token->text.size, true)));
    }
    dict_set_name(vm, inputs, "messages", value_from_messages(vm, input->messages));
    dict_set_name(vm, inputs, "tools", value_from_json(vm, input->tools));
    dict_set_name(vm, inputs, "documents", NONE);
    dict_set_name(vm, inputs, "add_generation_prompt", value_bool(true));
    if (input->think != THINK_DEFAULT) {
        struct value on = value_bool(input->think == THINK_ON);
        dict_set_name(vm, inputs, "enable_thinking", on);
        /* Only if it is an input: some templates use this name for a message's reasoning. */
        if (template_takes(vm, rendering->template, "thinking"))
            dict_set_name(vm, inputs, "thinking", on);
    }
    return inputs;
}

/* If the template's own text ends by opening a block of reasoning, makes that block empty. */
static struct str *close_reasoning(struct vm *vm, struct str *text)
{
    static const char opener[] = "<think>";
    size_t end = text->size;
    while (end && isspace((unsigned char)text->bytes[end - 1]))
        end--;
    if (end < strlen(opener))
        return text;
    const struct str *tail = str_sub(vm, text, end - strlen(opener), end);
    if (!str_is(tail, opener) || !str_all_trusted(vm, tail))
        return text;
    return str_concat(vm, text, str_literal(vm, end < text->size ? "\n</think>\n\n" : "</think>"));
}

static void render(struct vm *vm, void *context)
{
    const struct rendering *rendering = context;
    struct str *text = template_render(vm, rendering->template, make_inputs(vm, rendering));
    if (rendering->input->think == THINK_OFF &&
        !template_takes(vm, rendering->template, "enable_thinking") &&
        !template_takes(vm, rendering->template, "thinking"))
        text = close_reasoning(vm, text);

    buf_add(&rendering->out->text, text->bytes, text->size);
    buf_add(&rendering->out->trusted, text->origins, text->size);
}

struct vm_settings chat_template_settings(void)
{
    return (struct vm_settings){STEPS_MAX, MEMORY_BYTES_MAX, CHAT_PROMPT_MAX, time(NULL)};
}

int chat_template_render_with(const struct chat_template *chat, const struct chat_input *input,
                              const struct vm_settings *settings, struct prompt *out,
                              struct error *error)
{
    const struct named_template *tool_use = &chat->templates[CHAT_TOOL_USE];
    const struct named_template *template =
        input->tools && tool_use->origin ? tool_use : &chat->templates[CHAT_DEFAULT];
    static const char remedy[] =
        "send the prompt as it is with --raw, or start kvserved with --chat-template FILE";
    if (!template->origin && chat->absence)
        return error_set(error, EINVAL, "%s; %s", chat->absence, remedy);
    if (!template->origin)
        return error_set(error, EINVAL, "the model has no %schat template; %s",
                         tool_use->origin ? "default " : "", remedy);
    if (!template->parsed)
        return error_set(error, EINVAL, "the model's chat template is unusable (%.600s); %s",
                         template->failure.message, remedy);

    CLEANUP(vm_free) struct vm vm = {.settings = *settings};
    int r = vm_run(&vm, render, &(struct rendering){chat, template->parsed, input, out}, error);
    return r == -EINVAL ? error_wrap(error, r, "chat template") : r;
}

int chat_template_render(const struct chat_template *chat, const struct chat_input *input,
                         struct prompt *out, struct error *error)
{
    struct vm_settings settings = chat_template_settings();
    return chat_template_render_with(chat, input, &settings, out, error);
}
