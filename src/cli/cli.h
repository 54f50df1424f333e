// What the commands share: options, messages, the progress bar and tables. They use the public header alone.
//
// A command gets its own name as argv[0] and returns the exit status. Results go to standard output, and all else to
// standard error.
#pragma once

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "stoker.h"

enum { EXIT_USAGE = 2 }; // beside EXIT_SUCCESS and EXIT_FAILURE

int inspect_command(int argc, char **argv);
int build_command(int argc, char **argv);
int cache_command(int argc, char **argv);
int run_command(int argc, char **argv);
int bench_command(int argc, char **argv);
int verify_command(int argc, char **argv);
int trtexec_command(int argc, char **argv);
int detect_command(int argc, char **argv);
int classify_command(int argc, char **argv);
int serve_command(int argc, char **argv);

// Messages: one line, "stoker: " first, control characters as spaces. They clear the progress bar.

[[gnu::format(printf, 1, 2)]] void cli_note(const char *format, ...);
// cli_note() that gives EXIT_FAILURE.
[[gnu::format(printf, 1, 2)]] int cli_fail(const char *format, ...);
// cli_note() that gives EXIT_USAGE.
[[gnu::format(printf, 1, 2)]] int cli_misuse(const char *format, ...);
// The text of such a line, for free().
[[gnu::format(printf, 1, 0)]] char *cli_format_line(const char *format, va_list arguments);
// EXIT_SUCCESS for STOKER_OK; else it prints stoker_last_error() and gives EXIT_FAILURE.
int cli_check(stoker_status status);

// Returns from the caller unless `call` gives EXIT_SUCCESS.
#define CLI_TRY(call)                                                                                                  \
    do {                                                                                                               \
        const int tried = (call);                                                                                      \
        if (tried != EXIT_SUCCESS) return tried;                                                                       \
    } while (0)

// Gives `memory`, the result of an allocation; if that is null, the command ends with a message.
[[gnu::returns_nonnull]] void *cli_need(void *memory);
// By a clock that never jumps.
double cli_now_ms(void);
// A JSON string of any bytes: those that are not UTF-8 become U+FFFD.
json_t *cli_json_text(const char *text);
// A member of an object; null or 0 if it is of another kind.
const char *cli_json_string(const json_t *object, const char *key);
double cli_json_number(const json_t *object, const char *key);
// A measured error, which is infinite where the library gives null.
double cli_json_error(const json_t *object, const char *key);
// Writes `value` to standard output on one line, and releases it.
void cli_print_json(json_t *value);

// Files

// For free().
char *path_join(const char *folder, const char *name);
// Has write() fill a file beside `path`, and renames that, so a failure leaves an existing file as it was. Both give 0,
// or a value of errno.
int cli_replace_file(const char *path, int (*write)(const void *content, FILE *file), const void *content);
// These two do so through a link too, and give an exit status. The second releases `value`.
int cli_write_file(const char *path, int (*write)(const void *content, FILE *file), const void *content);
int cli_write_json(const char *path, json_t *value);
// Finds the usual reasons why `path`, which may be null, cannot be written, before a slow build and not after it.
int cli_check_writable(const char *path);
// Fails if both paths, which may be null, lead to one file: a slip of the hand must not cost a model or an input.
int cli_check_distinct(const char *written, const char *read);

// Options

// One option of a command. take() stores `text` in `target`, and gives false if the option does not accept it. An
// option with no `argument` is a flag: `target` is a bool, and take() is not used.
typedef struct {
    const char *name;     // with no dashes
    const char *argument; // its name in the help, such as "FILE"
    const char *help;     // one line, lower case first; it is also shown after a refused value
    bool (*take)(const char *text, void *target);
    void *target;
    char letter; // of its short form, or 0
} CliOption;

typedef struct {
    const char **at; // for free()
    size_t count;
} CliTexts;

bool cli_take_another(const char *text, void *target);   // CliTexts
bool cli_take_text(const char *text, void *target);      // const char *
bool cli_take_precision(const char *text, void *target); // stoker_options
bool cli_take_dim(const char *text, void *target);       // CliArguments
bool cli_take_whole(const char *text, void *target);     // int, 0 or more
bool cli_take_count(const char *text, void *target);     // int, 1 or more
bool cli_take_fraction(const char *text, void *target);  // float, from 0 to 1
bool cli_take_amount(const char *text, void *target);    // double, 0 or more

typedef struct {
    const char *synopsis;     // such as "detect MODEL PATH... [OPTION]..."
    const char *description;  // a paragraph for --help, with no newline at its end
    const CliOption *options; // ended by one with no name
    int min_operands, max_operands;
    bool loads_model;   // it takes --device, --precision, --dim and --threads too
    bool takes_devices; // several of them
} CliSyntax;

enum { CLI_MAX_DIMS = 64, CLI_DIM_NAME_BYTES = 256, CLI_MAX_PLUGINS = 64, CLI_MAX_DEVICES = 16, CLI_DEVICE_BYTES = 24 };

// It owns nothing, but points into itself: do not copy it.
typedef struct {
    char **operands;
    int operand_count;
    stoker_options model; // ready for stoker_model_load(), with cli_progress() as its `progress`
    stoker_dim dims[CLI_MAX_DIMS];
    char dim_names[CLI_MAX_DIMS][CLI_DIM_NAME_BYTES];
    const char *plugins[CLI_MAX_PLUGINS];
    char devices[CLI_MAX_DEVICES][CLI_DEVICE_BYTES];
    size_t device_count; // 0 unless the command takes several and --device was given
} CliArguments;

// Reads the command line. After --help, or a wrong line, it prints and ends the process, so call it first.
void cli_parse(int argc, char **argv, const CliSyntax *syntax, CliArguments *arguments);

// Its parts, for a command with another syntax. `joint` stands between an option and its value.
void cli_arguments_start(CliArguments *arguments);
bool cli_take_plugin(const char *text, void *target); // a CliArguments
int cli_take_option(const CliOption *option, const char *value);
[[noreturn]] void cli_print_help(const CliSyntax *syntax, const CliOption *options, char joint);

// If the user left the choice of device to us, says on standard error which one was taken and why. `device` and
// `detail` are as stoker_model_device() gives them.
void cli_note_device(const CliArguments *arguments, const char *device, const char *detail);

// The terminal

// A stoker_progress that draws a bar on standard error if that is a terminal. It ignores `user`. The bar is cleared
// when `done` reaches `total`.
void cli_progress(void *user, const char *task, size_t done, size_t total);
// Call it before writing to standard output while a bar may be showing.
void cli_progress_clear(void);

// Columns of text: `CliTable table = {.layout = "llr"}`, a letter a column, for left or right. The first row is the
// heading.
typedef struct {
    const char *layout;
    char **cells;
    size_t count;
} CliTable;

// Adds the next cell, row by row.
[[gnu::format(printf, 2, 3)]] void cli_table_add(CliTable *table, const char *format, ...);
// Adds a cell for each text, up to a null.
void cli_table_add_all(CliTable *table, const char *const *texts);
// Adds a shape as the next cell, such as "[batch, 3, 224]", from a JSON array of numbers and names.
void cli_table_add_shape(CliTable *table, const json_t *shape);
// Prints the table to standard output and frees its cells.
void cli_table_print(CliTable *table);
