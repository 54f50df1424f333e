// The command line: getopt_long() over a table of options, the options of every command that loads a model, and --help.
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

// getopt_long() reports option i of the table as FIRST_CODE + i, which is no character.
enum { MAX_OPTIONS = 48, FIRST_CODE = 256, HELP_COLUMN = 26 };

// Reads digits alone, and moves past them.
static bool read_whole(const char **text, int64_t *number) {
    if (!isdigit((unsigned char)**text)) return false;
    char *end;
    errno = 0;
    *number = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0;
}

static bool read_after(char separator, const char **text, int64_t *number) {
    return *(*text)++ == separator && read_whole(text, number);
}

bool cli_take_text(const char *text, void *target) {
    *(const char **)target = text;
    return *text;
}

bool cli_take_another(const char *text, void *target) {
    CliTexts *texts = target;
    texts->at = (const char **)cli_need(reallocarray((void *)texts->at, texts->count + 1, sizeof text));
    return cli_take_text(text, (void *)&texts->at[texts->count++]);
}

bool cli_take_whole(const char *text, void *target) {
    int64_t number;
    if (!read_whole(&text, &number) || *text || number > INT_MAX) return false;
    *(int *)target = (int)number;
    return true;
}

bool cli_take_count(const char *text, void *target) { return cli_take_whole(text, target) && *(int *)target > 0; }

bool cli_take_fraction(const char *text, void *target) {
    char *end;
    const float fraction = strtof(text, &end);
    *(float *)target = fraction;
    return end != text && !*end && fraction >= 0 && fraction <= 1;
}

bool cli_take_amount(const char *text, void *target) {
    char *end;
    const double amount = *(double *)target = strtod(text, &end);
    return end != text && !*end && amount >= 0 && isfinite(amount);
}

static bool take_device(const char *text, void *target) {
    *(const char **)target = text;
    if (strcmp(text, "auto") == 0 || strcmp(text, "cpu") == 0 || strcmp(text, "cuda") == 0) return true;
    if (strncmp(text, "cuda:", 5) != 0) return false;
    text += 5;
    int64_t number;
    return read_whole(&text, &number) && !*text;
}

// cuda:0,1 or cuda:0,cuda:1, which leaves `model.device` at the first.
static bool take_devices(const char *text, void *target) {
    CliArguments *arguments = target;
    arguments->device_count = 0;
    arguments->model.device = arguments->devices[0];
    for (bool more = true; more; text += more) {
        const size_t length = strcspn(text, ",");
        const bool bare = arguments->device_count && strncmp(text, "cuda:", 5) != 0;
        if (arguments->device_count == CLI_MAX_DEVICES || length > CLI_DEVICE_BYTES - sizeof "cuda:") return false;
        char *device = arguments->devices[arguments->device_count++];
        (void)snprintf(device, CLI_DEVICE_BYTES, "%s%.*s", bare ? "cuda:" : "", (int)length, text);
        text += length;
        more = *text;
        if (!take_device(device, &(const char *){}) || (more && !strchr(device, ':'))) return false;
    }
    return true;
}

static bool take_executor(const char *text, void *target) {
    *(const char **)target = text;
    return strcmp(text, "auto") == 0 || strcmp(text, "stoker") == 0 || strcmp(text, "tensorrt") == 0;
}

bool cli_take_precision(const char *text, void *target) {
    for (stoker_precision i = 0; stoker_precision_name(i); i++) {
        if (strcasecmp(text, stoker_precision_name(i)) != 0) continue;
        stoker_options *options = target;
        options->precision = i;
        options->force_precision = true;
        return true;
    }
    return false;
}

// NAME=N or NAME=MIN:OPT:MAX. The name may hold any character, so it ends at the last equals sign.
bool cli_take_dim(const char *text, void *target) {
    CliArguments *arguments = target;
    const size_t index = arguments->model.dim_count;
    const char *at = strrchr(text, '=');
    if (!at || at == text || at - text >= CLI_DIM_NAME_BYTES || index == CLI_MAX_DIMS) return false;
    stoker_dim *dim = &arguments->dims[index];
    dim->name = memcpy(arguments->dim_names[index], text, (size_t)(at - text));
    if (!read_after('=', &at, &dim->min)) return false;
    dim->opt = dim->max = dim->min;
    if (*at && !(read_after(':', &at, &dim->opt) && read_after(':', &at, &dim->max) && !*at)) return false;
    arguments->model.dim_count++;
    return dim->min <= dim->opt && dim->opt <= dim->max;
}

bool cli_take_plugin(const char *text, void *target) {
    CliArguments *arguments = target;
    if (!*text || arguments->model.plugin_count == CLI_MAX_PLUGINS) return false;
    arguments->plugins[arguments->model.plugin_count++] = text;
    return true;
}

static void log_warnings(void *, stoker_level level, const char *message) {
    if (level == STOKER_LOG_WARNING) cli_note("%s", message);
}

void cli_print_help(const CliSyntax *syntax, const CliOption *options, char joint) {
    printf("Usage: stoker %s\n\n%s\n\nOptions:\n", syntax->synopsis, syntax->description);
    for (const CliOption *option = options; option->name; option++) {
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("  ");
        width +=
            printf("--%s%c%s", option->name, option->argument ? joint : ' ', option->argument ? option->argument : "");
        printf("%*s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", option->help);
    }
    exit(EXIT_SUCCESS);
}

int cli_take_option(const CliOption *option, const char *value) {
    if (!option->argument)
        *(bool *)option->target = true;
    else if (!option->take(value, option->target))
        return cli_misuse("--%s cannot be '%s'; it is %s: %s", option->name, value, option->argument, option->help);
    return EXIT_SUCCESS;
}

// `code` is what getopt_long() gave, and `word` is the last word that it read.
static int take_option(const CliOption *options, int code, const char *command, const char *word) {
    if (code == ':') return cli_misuse("%s needs a value; see `stoker %s --help`", word, command);
    if (code == '?' && optopt >= FIRST_CODE)
        return cli_misuse("--%s takes no value", options[optopt - FIRST_CODE].name);
    if (code == '?') {
        const char letter[] = {'-', (char)optopt, 0};
        return cli_misuse("there is no option %s; see `stoker %s --help`", optopt ? letter : word, command);
    }
    const CliOption *option = code < FIRST_CODE ? options : &options[code - FIRST_CODE];
    while (code < FIRST_CODE && option->letter != code) option++;
    return cli_take_option(option, optarg);
}

static size_t append(CliOption *options, size_t count, const CliOption *more) {
    for (; more && more->name; more++) {
        assert(count < MAX_OPTIONS);
        options[count++] = *more;
    }
    return count;
}

void cli_arguments_start(CliArguments *arguments) {
    *arguments = (CliArguments){
        .model = {.size = sizeof(stoker_options), .progress = cli_progress, .log = log_warnings, .may_capture = true}};
    arguments->model.dims = arguments->dims;
    arguments->model.plugins = arguments->plugins;
}

void cli_parse(int argc, char **argv, const CliSyntax *syntax, CliArguments *arguments) {
    cli_arguments_start(arguments);
    stoker_options *model = &arguments->model;
    const CliOption model_options[] = {
        syntax->takes_devices
            ? (CliOption){"device", "DEVICE", "auto (the default), cpu, cuda or cuda:N, or several as cuda:0,1",
                          take_devices, arguments}
            : (CliOption){"device", "DEVICE", "auto (the default), cpu, cuda or cuda:N", take_device,
                          (void *)&model->device},
        {"precision", "PRECISION", "default (TF32 products on a GPU), exact, fp16, int8 or fp8", cli_take_precision,
         model},
        {"dim", "NAME=N", "the length of a free dimension, or its range as NAME=MIN:OPT:MAX", cli_take_dim, arguments},
        {"plugin", "FILE.so", "a library with further operators; it may be given again", cli_take_plugin, arguments},
        {"executor", "NAME", "auto (the default), stoker, or tensorrt to build an ONNX file with TensorRT",
         take_executor, (void *)&model->executor},
        {"threads", "N", "how many host threads to use; by default, one a core", cli_take_count, &model->threads},
        {},
    };
    bool help = false;
    CliOption options[MAX_OPTIONS + 1] = {};
    size_t count = append(options, 0, syntax->options);
    count = append(options, count, syntax->loads_model ? model_options : nullptr);
    count = append(options, count, (const CliOption[]){{"help", nullptr, "show this text", nullptr, &help}, {}});

    struct option table[MAX_OPTIONS + 1] = {};
    char letters[(2 * MAX_OPTIONS) + sizeof ":h"] = ":h", *end = letters + strlen(letters);
    for (size_t i = 0; i < count; i++) {
        table[i] = (struct option){options[i].name, options[i].argument ? required_argument : no_argument, nullptr,
                                   FIRST_CODE + (int)i};
        if (options[i].letter) *end++ = options[i].letter;
        if (options[i].letter && options[i].argument) *end++ = ':';
    }
    for (int code; (code = getopt_long(argc, argv, letters, table, nullptr)) != -1;) {
        if (code != 'h' && take_option(options, code, argv[0], argv[optind - 1])) exit(EXIT_USAGE);
        if (code == 'h' || help) cli_print_help(syntax, options, ' ');
    }

    arguments->operands = argv + optind;
    arguments->operand_count = argc - optind;
    if (arguments->operand_count < syntax->min_operands)
        exit(cli_misuse("an argument is missing; usage: stoker %s", syntax->synopsis));
    if (arguments->operand_count > syntax->max_operands)
        exit(cli_misuse("'%s' is an argument too many; usage: stoker %s", arguments->operands[syntax->max_operands],
                        syntax->synopsis));
}

void cli_note_device(const CliArguments *arguments, const char *device, const char *detail) {
    if (arguments->model.device && strcmp(arguments->model.device, "auto") != 0) return;
    cli_note("using %s (%s)", device, detail);
}
