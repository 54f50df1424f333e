// stoker cache: what the cache holds, and making it smaller.
#include <stdio.h>
#include <string.h>

#include "cli.h"

static double mebibytes(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key)) / (1U << 20U);
}

static void print_table(const json_t *cache) {
    const char *folder = json_string_value(json_object_get(cache, "folder"));
    printf("%s: %.1f MiB of at most %.1f MiB\n\n", folder ? folder : "no folder, as HOME is not set",
           mebibytes(cache, "bytes"), mebibytes(cache, "limit_bytes"));
    CliTable table = {.layout = "lrr"};
    cli_table_add(&table, "kind");
    cli_table_add(&table, "entries");
    cli_table_add(&table, "MiB");
    const json_t *kinds = json_object_get(cache, "kinds");
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        const json_t *kind = json_array_get(kinds, i);
        cli_table_add(&table, "%s", json_string_value(json_object_get(kind, "kind")));
        cli_table_add(&table, "%" JSON_INTEGER_FORMAT, json_integer_value(json_object_get(kind, "entries")));
        cli_table_add(&table, "%.1f", mebibytes(kind, "bytes"));
    }
    cli_table_print(&table);
}

static int list(bool json) {
    char *text;
    CLI_TRY(cli_check(stoker_cache_list(&text)));
    if (json) {
        puts(text);
    } else {
        json_t *cache = cli_need(json_loads(text, 0, nullptr));
        print_table(cache);
        json_decref(cache);
    }
    free(text);
    return EXIT_SUCCESS;
}

int cache_command(int argc, char **argv) {
    bool json = false;
    const CliOption options[] = {{"json", nullptr, "print the list as a JSON object", nullptr, &json}, {}};
    const CliSyntax syntax = {
        .synopsis = "cache list|prune|clear [--json]",
        .description = "Lists what the cache of kernels and tuning choices holds. `prune` first removes the entries\n"
                       "that were used longest ago, down to STOKER_CACHE_LIMIT (1G by default), and `clear` all.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
    };
    CliArguments arguments;
    cli_parse(argc, argv, &syntax, &arguments);
    const char *action = arguments.operands[0];
    if (strcmp(action, "prune") == 0)
        CLI_TRY(cli_check(stoker_cache_prune()));
    else if (strcmp(action, "clear") == 0)
        CLI_TRY(cli_check(stoker_cache_clear()));
    else if (strcmp(action, "list") != 0)
        return cli_misuse("the action is '%s'; expected list, prune or clear", action);
    return list(json);
}
