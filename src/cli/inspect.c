// stoker inspect: the library's description of a model, as JSON or as tables.
#include <stdio.h>

#include "cli.h"

// Metadata can hold a thousand class names; --json has them whole.
enum { SHOWN_BYTES = 80 };

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static json_int_t number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void add_shortened(CliTable *table, const json_t *value) {
    const char *text = json_string_value(value);
    const bool whole = json_string_length(value) <= SHOWN_BYTES;
    int length = SHOWN_BYTES;
    while (!whole && ((unsigned char)text[length] & 0xC0U) == 0x80) length--; // to the start of a character
    cli_table_add(table, "%.*s%s", length, text, whole ? "" : "...");
}

static void add_engine(CliTable *table, const json_t *engine) {
    cli_table_add(table, "engine");
    cli_table_add(table,
                  "format %" JSON_INTEGER_FORMAT ", by Stoker %s, with %" JSON_INTEGER_FORMAT " bytes of kernels",
                  number_at(engine, "format"), text_at(engine, "stoker"), number_at(engine, "kernel_bytes"));
    cli_table_add(table, "precision");
    cli_table_add(table, "%s", text_at(engine, "precision"));
    const char *name;
    json_t *range;
    json_object_foreach(json_object_get(engine, "dims"), name, range) {
        json_int_t min = 0, opt = 0, max = 0;
        (void)json_unpack(range, "[III]", &min, &opt, &max);
        cli_table_add(table, "dim");
        cli_table_add(table, "%s=%lld:%lld:%lld", name, min, opt, max);
    }
}

static void print_summary(const json_t *model) {
    CliTable table = {.layout = "ll"};
    const char *key;
    json_t *value;
    if (json_object_get(model, "engine")) add_engine(&table, json_object_get(model, "engine"));
    if (*text_at(model, "producer")) {
        cli_table_add(&table, "producer");
        cli_table_add(&table, "%s", text_at(model, "producer"));
    }
    json_object_foreach(json_object_get(model, "opsets"), key, value) {
        cli_table_add(&table, "opset");
        cli_table_add(&table, "%s %" JSON_INTEGER_FORMAT, key, json_integer_value(value));
    }
    for (const char *const *figure = (const char *[]){"nodes", "parameters", nullptr}; *figure; figure++) {
        if (!json_object_get(model, *figure)) continue;
        cli_table_add(&table, "%s", *figure);
        cli_table_add(&table, "%" JSON_INTEGER_FORMAT, number_at(model, *figure));
    }
    json_object_foreach(json_object_get(model, "metadata"), key, value) {
        cli_table_add(&table, "%s", key);
        add_shortened(&table, value);
    }
    cli_table_print(&table);
}

// Begins a table after an empty line. The headings end with a null.
static CliTable start_table(const char *layout, const char *const *headings) {
    CliTable table = {layout};
    for (; *headings; headings++) cli_table_add(&table, "%s", *headings);
    putchar('\n');
    return table;
}

static void print_ports(const char *heading, const json_t *ports) {
    CliTable table = start_table("lll", (const char *[]){heading, "type", "shape", nullptr});
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);
        cli_table_add(&table, "%s", text_at(port, "name"));
        cli_table_add(&table, "%s", *text_at(port, "type") ? text_at(port, "type") : "unknown");
        cli_table_add_shape(&table, json_object_get(port, "shape"));
    }
    cli_table_print(&table);
}

static void print_operators(json_t *operators) {
    CliTable table = start_table("lr", (const char *[]){"operator", "nodes", nullptr});
    const char *name;
    json_t *count;
    json_object_foreach(operators, name, count) {
        cli_table_add(&table, "%s", name);
        cli_table_add(&table, "%" JSON_INTEGER_FORMAT, json_integer_value(count));
    }
    cli_table_print(&table);
}

static void print_unsupported(const json_t *list) {
    if (!json_array_size(list)) {
        puts("\nEvery operator is supported.");
        return;
    }
    CliTable table =
        start_table("llrrll", (const char *[]){"unsupported", "domain", "opset", "nodes", "first", "why", nullptr});
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        cli_table_add(&table, "%s", text_at(entry, "operator"));
        cli_table_add(&table, "%s", text_at(entry, "domain"));
        // An input's type has neither figure, and with this precision a zero prints as nothing.
        cli_table_add(&table, "%.0" JSON_INTEGER_FORMAT, number_at(entry, "opset"));
        cli_table_add(&table, "%.0" JSON_INTEGER_FORMAT, number_at(entry, "count"));
        cli_table_add(&table, "%s", text_at(entry, "node"));
        cli_table_add(&table, "%s", text_at(entry, "reason"));
    }
    cli_table_print(&table);
}

static void print_profiles(const json_t *profiles) {
    CliTable table = start_table("rllll", (const char *[]){"profile", "input", "min", "opt", "max", nullptr});
    for (size_t i = 0; i < json_array_size(profiles); i++) {
        const char *name;
        json_t *range;
        json_object_foreach(json_array_get(profiles, i), name, range) {
            cli_table_add(&table, "%zu", i);
            cli_table_add(&table, "%s", name);
            cli_table_add_shape(&table, json_object_get(range, "min"));
            cli_table_add_shape(&table, json_object_get(range, "opt"));
            cli_table_add_shape(&table, json_object_get(range, "max"));
        }
    }
    cli_table_print(&table);
}

// Only a TensorRT plan has profiles, and it has none if it could not be loaded.
static void print_model(json_t *model) {
    const json_t *profiles = json_object_get(model, "profiles"), *unsupported = json_object_get(model, "unsupported");
    print_summary(model);
    if (profiles && !json_array_size(profiles)) {
        printf("\n%s.\n", text_at(json_array_get(unsupported, 0), "reason"));
        return;
    }
    print_ports("input", json_object_get(model, "inputs"));
    print_ports("output", json_object_get(model, "outputs"));
    if (profiles) {
        print_profiles(profiles);
        return;
    }
    print_operators(json_object_get(model, "operators"));
    print_unsupported(unsupported);
}

int inspect_command(int argc, char **argv) {
    bool json = false;
    const CliOption options[] = {{"json", nullptr, "print it all as a JSON object", nullptr, &json}, {}};
    const CliSyntax syntax = {
        .synopsis = "inspect MODEL [--json]",
        .description = "Describes a model's inputs, outputs and operators, and lists once each operator or attribute\n"
                       "that Stoker cannot run. It needs no GPU, but for a TensorRT plan.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
    };
    CliArguments arguments;
    cli_parse(argc, argv, &syntax, &arguments);
    char *text;
    CLI_TRY(cli_check(stoker_inspect(arguments.operands[0], &text)));
    if (json) {
        puts(text);
    } else {
        json_t *model = cli_need(json_loads(text, 0, nullptr));
        print_model(model);
        json_decref(model);
    }
    free(text);
    return EXIT_SUCCESS;
}
