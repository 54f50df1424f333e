// What Triton's config.pbtxt means here. Each field that has an effect is taken out of the parsed message, so that what
// is left can be named as ignored.
#include "serve/config.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>

enum { MAX_INSTANCES = 64, MAX_BATCH = 1 << 16 };

typedef struct {
    Config *config;
    const char *folder;
    Failure *failure;
    json_t *named; // its keys have been named as ignored
} Reading;

bool option_take(const CliOption *options, const char *name, const char *value, Failure *failure) {
    for (const CliOption *option = options; option->name; option++) {
        size_t i = 0;
        while (name[i] && option->name[i] == (name[i] == '_' ? '-' : name[i])) i++;
        if (name[i] || option->name[i]) continue;
        return option->take(value, option->target) ||
               REFUSE(failure, CODE_INVALID, "the parameter %s cannot be '%s'; it is %s: %s", name, value,
                      option->argument, option->help);
    }
    return false;
}

// The values of a field, or null. They last as long as the configuration.
static json_t *take_all(const Reading *reading, json_t *message, const char *field) {
    json_t *values = json_object_get(message, field);
    if (values) (void)json_array_append(reading->config->texts, values);
    (void)json_object_del(message, field);
    return values;
}

static json_t *last_of(const json_t *values) { return json_array_get(values, json_array_size(values) - 1); }

// Null if it is absent or empty, which are one to Protocol Buffers.
static const char *take_text(const Reading *reading, json_t *message, const char *field) {
    const char *text = json_string_value(last_of(take_all(reading, message, field)));
    return text && *text ? text : nullptr;
}

// Leaves `*number` alone if the field is absent.
static bool take_number(const Reading *reading, json_t *message, const char *field, int most, int *number) {
    const json_t *value = last_of(take_all(reading, message, field));
    int64_t read = *number;
    if (value && !(pbtxt_integer(value, &read) && read >= 0 && read <= most))
        return REFUSE(reading->failure, CODE_INVALID, "%s must be a number from 0 to %d", field, most);
    *number = (int)read;
    return true;
}

// The path of a file that the configuration names, which lasts as long as it does.
static const char *path_of(const Reading *reading, const char *name) {
    if (!name || *name == '/') return name;
    char *path = path_join(reading->folder, name);
    json_t *kept = cli_need(json_string_nocheck(path));
    free(path);
    return json_array_append_new(reading->config->texts, kept) ? cli_need(nullptr) : json_string_value(kept);
}

static void ignore(const Reading *reading, const char *prefix, const char *name) {
    json_t *whole = json_pack("s+", prefix, name);
    const char *key = json_string_value(whole);
    Buffer *ignored = &reading->config->ignored;
    if (key && !json_object_get(reading->named, key)) buffer_format(ignored, "%s%s", ignored->size ? ", " : "", key);
    (void)json_object_set_new(reading->named, key, whole);
}

static void ignore_rest(const Reading *reading, const char *prefix, json_t *message) {
    for (void *field = json_object_iter(message); field; field = json_object_iter_next(message, field))
        ignore(reading, prefix, json_object_iter_key(field));
}

static bool read_batching(const Reading *reading, json_t *root) {
    Config *config = reading->config;
    json_t *batching = last_of(take_all(reading, root, "dynamic_batching"));
    NEED(take_number(reading, root, "max_batch_size", MAX_BATCH, &config->settings.max_batch));
    NEED(take_number(reading, batching, "max_queue_delay_microseconds", INT_MAX, &config->delay_us));
    ignore_rest(reading, "dynamic_batching.", batching);
    return true;
}

static bool read_instances(const Reading *reading, json_t *root) {
    const json_t *groups = take_all(reading, root, "instance_group");
    int total = 0;
    for (size_t i = 0; i < json_array_size(groups); i++) {
        int count = 1;
        NEED(take_number(reading, json_array_get(groups, i), "count", MAX_INSTANCES, &count));
        total += count ? count : 1;
        ignore_rest(reading, "instance_group.", json_array_get(groups, i));
    }
    if (total) reading->config->settings.instances = total;
    return total <= MAX_INSTANCES ||
           REFUSE(reading->failure, CODE_INVALID, "it asks for more than %d instances", MAX_INSTANCES);
}

static bool read_versions(const Reading *reading, json_t *root) {
    Config *config = reading->config;
    json_t *policy = last_of(take_all(reading, root, "version_policy"));
    config->versions = take_all(reading, last_of(take_all(reading, policy, "specific")), "versions");
    if (take_all(reading, policy, "all") || config->versions) config->latest = INT_MAX;
    NEED(take_number(reading, last_of(take_all(reading, policy, "latest")), "num_versions", INT_MAX, &config->latest));
    ignore_rest(reading, "version_policy.", policy);
    config->filename = take_text(reading, root, "default_model_filename");
    return !config->filename || !strchr(config->filename, '/') ||
           REFUSE(reading->failure, CODE_INVALID, "default_model_filename must be a name, not a path");
}

static bool take_pattern(const Reading *reading, json_t *message, const char *field, Pattern *pattern) {
    const json_t *dims = take_all(reading, message, field);
    for (size_t i = 0; i < json_array_size(dims); i++, pattern->rank++)
        if (i == MAX_RANK || !pbtxt_integer(json_array_get(dims, i), &pattern->dims[i]) || pattern->dims[i] < -1)
            return REFUSE(reading->failure, CODE_INVALID, "%s must be at most %d numbers, from -1 up", field, MAX_RANK);
    return true;
}

static bool read_ports(const Reading *reading, json_t *root, bool inputs) {
    Config *config = reading->config;
    const json_t *ports = take_all(reading, root, inputs ? "input" : "output");
    const size_t count = json_array_size(ports);
    config->ports = cli_need(reallocarray(config->ports, config->port_count + count + 1, sizeof *config->ports));
    for (size_t i = 0; i < count; i++) {
        json_t *message = json_array_get(ports, i), *reshape = last_of(take_all(reading, message, "reshape"));
        Declared *port = &config->ports[config->port_count++];
        *port = (Declared){take_text(reading, message, "name"), inputs, reshape};
        if (inputs)
            port->format = take_text(reading, message, "format");
        else
            port->labels = path_of(reading, take_text(reading, message, "label_filename"));
        if (port->labels) config->settings.labels = port->labels;
        if (reshape)
            NEED(take_pattern(reading, message, "dims", &port->outer) &&
                 take_pattern(reading, reshape, "shape", &port->inner));
        ignore_rest(reading, inputs ? "input." : "output.", message);
    }
    return true;
}

static bool read_parameters(const Reading *reading, json_t *root) {
    Config *config = reading->config;
    const char *earlier_labels = config->settings.labels;
    const json_t *parameters = take_all(reading, root, "parameters");
    const CliOption options[] = {
        SETTINGS_OPTIONS(config->settings),
        {"precision", "PRECISION", "default, exact, fp16 or int8", cli_take_precision, &config->own.model},
        {"dim", "NAME=MIN:OPT:MAX", "the range of a free dimension", cli_take_dim, &config->own},
        {},
    };
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        json_t *entry = json_array_get(parameters, i);
        const char *key = take_text(reading, entry, "key");
        const char *value = take_text(reading, last_of(take_all(reading, entry, "value")), "string_value");
        if (!key) return REFUSE(reading->failure, CODE_INVALID, "a parameter needs a key");
        if (option_take(options, key, value ? value : "", reading->failure)) continue;
        NEED(!reading->failure->code);
        ignore(reading, "parameters.", key);
    }
    if (config->settings.labels != earlier_labels)
        config->settings.labels = config->labels = path_of(reading, config->settings.labels);
    return true;
}

static void start(const Server *server, Config *config) {
    *config =
        (Config){server->settings, .latest = 1, .labels = server->settings.labels, .texts = cli_need(json_array())};
    cli_arguments_start(&config->own);
}

bool config_parse(const Server *server, Bytes text, const char *folder, Config *config, Failure *failure) {
    start(server, config);
    json_t *root = pbtxt_parse(text, failure);
    NEED(root);
    (void)json_array_append_new(config->texts, root);
    const Reading reading = {config, folder, failure, cli_need(json_object())};
    (void)json_array_append_new(config->texts, reading.named);
    // The folder gives the name, and the model's file its kind.
    static const char *const known[] = {"name", "platform", "backend"};
    for (size_t i = 0; i < COUNT_OF(known); i++) (void)take_all(&reading, root, known[i]);
    NEED(read_batching(&reading, root) && read_instances(&reading, root) && read_versions(&reading, root) &&
         read_ports(&reading, root, true) && read_ports(&reading, root, false) && read_parameters(&reading, root));
    ignore_rest(&reading, "", root);
    return true;
}

bool config_read(const Server *server, const char *path, Config *config, Failure *failure) {
    Buffer text = {};
    const int error = path ? buffer_read_file(&text, path, MIB) : 0;
    char *copy = cli_need(strdup(path ? path : ""));
    bool read = config_parse(server, (Bytes){(unsigned char *)(text.at ? text.at : ""), error ? 0 : text.size},
                             dirname(copy), config, failure);
    if (error) read = REFUSE(failure, CODE_INVALID, "%s", strerror(error));
    if (!read) failure_set(failure, CODE_INVALID, "%s: %s", path, failure->text);
    free(copy);
    buffer_free(&text);
    return read;
}

void config_free(Config *config) {
    json_decref(config->texts);
    buffer_free(&config->ignored);
    free(config->ports);
}

const Declared *config_port(const Config *config, const char *name, bool is_input) {
    for (size_t i = 0; i < config->port_count; i++) {
        const Declared *port = &config->ports[i];
        if (port->is_input == is_input && port->name && strcmp(port->name, name) == 0) return port;
    }
    return nullptr;
}
