// All that the commands print: messages, JSON, the progress bar and tables.
//
// Names come from other people's files, so no control character of theirs reaches the terminal.
#include <locale.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

#include "cli.h"

#include <math.h>

static atomic_bool bar_showing; // under the lock of stderr, which ThreadSanitizer does not see

void *cli_need(void *memory) {
    if (memory) return memory;
    (void)fputs("stoker: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

double cli_now_ms(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return ((double)now.tv_sec * 1e3) + ((double)now.tv_nsec / 1e6);
}

char *cli_format_line(const char *format, va_list arguments) {
    char *line;
    line = cli_need(vasprintf(&line, format, arguments) < 0 ? nullptr : line);
    for (char *c = line; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7F) *c = ' ';
    return line;
}

[[gnu::format(printf, 1, 0)]] static void say(const char *format, va_list arguments) {
    char *line = cli_format_line(format, arguments);
    cli_progress_clear();
    (void)fprintf(stderr, "stoker: %s\n", line);
    free(line);
}

#define SAY(format)                                                                                                    \
    do {                                                                                                               \
        va_list arguments;                                                                                             \
        va_start(arguments, format);                                                                                   \
        say(format, arguments);                                                                                        \
        va_end(arguments);                                                                                             \
    } while (0)

void cli_note(const char *format, ...) { SAY(format); }

int cli_fail(const char *format, ...) {
    SAY(format);
    return EXIT_FAILURE;
}

int cli_misuse(const char *format, ...) {
    SAY(format);
    return EXIT_USAGE;
}

int cli_check(stoker_status status) { return status ? cli_fail("%s", stoker_last_error()) : EXIT_SUCCESS; }

// Reads one UTF-8 character, whatever the user's locale. Gives its bytes, or 0 if it is not valid.
static size_t next_character(const char *text, int *columns) {
    const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    const locale_t users = uselocale(utf8);
    wchar_t character = 0;
    const size_t bytes = mbrtowc(&character, text, strnlen(text, 4), &(mbstate_t){});
    const int width = wcwidth(character);
    (void)uselocale(users);
    if (utf8) freelocale(utf8);
    const bool valid = bytes <= 4 && character <= 0x10FFFF;
    *columns = valid && width >= 0 ? width : 1;
    return valid ? bytes : 0;
}

static int text_columns(const char *text) {
    int total = 0;
    while (*text) {
        int columns = 1;
        const size_t bytes = (unsigned char)*text < 0x80 ? 1 : next_character(text, &columns);
        text += bytes ? bytes : 1;
        total += columns;
    }
    return total;
}

json_t *cli_json_text(const char *text) {
    json_t *value = json_string(text);
    if (value) return value;
    static const char replacement[] = "\xEF\xBF\xBD";
    char *mended = cli_need(calloc(strlen(text) + 1, strlen(replacement))), *end = mended;
    while (*text) {
        int columns;
        const size_t bytes = next_character(text, &columns);
        end = bytes ? mempcpy(end, text, bytes) : stpcpy(end, replacement);
        text += bytes ? bytes : 1;
    }
    value = cli_need(json_string(mended));
    free(mended);
    return value;
}

const char *cli_json_string(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

double cli_json_error(const json_t *object, const char *key) {
    const json_t *error = json_object_get(object, key);
    return json_is_number(error) ? json_number_value(error) : HUGE_VAL;
}

double cli_json_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

void cli_print_json(json_t *value) {
    cli_progress_clear();
    // Seven digits hold all of a float32 that means anything. main() notices a failed write.
    (void)json_dumpf(cli_need(value), stdout, JSON_REAL_PRECISION(7));
    putchar('\n');
    json_decref(value);
}

void cli_progress_clear(void) {
    flockfile(stderr);
    if (bar_showing) (void)fputs("\r\033[K", stderr);
    bar_showing = false;
    funlockfile(stderr);
}

void cli_progress([[maybe_unused]] void *user, const char *task, size_t done, size_t total) {
    if (done >= total) {
        cli_progress_clear();
        return;
    }
    struct winsize window;
    const char *kind = getenv("TERM");
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || (kind && strcmp(kind, "dumb") == 0)) return;

    enum { CELLS = 24 };
    char bar[CELLS + 1] = {}, line[256];
    for (size_t i = 0; i < CELLS; i++) bar[i] = i < done * CELLS / total ? '#' : '.';
    (void)snprintf(line, sizeof line, "%s [%s] %zu/%zu", task, bar, done, total);
    flockfile(stderr);
    // A line that wrapped could not be taken back.
    (void)fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : 79, line);
    bar_showing = true;
    funlockfile(stderr);
}

void cli_table_add(CliTable *table, const char *format, ...) {
    if ((table->count & (table->count - 1)) == 0) // full at each power of two
        table->cells = (char **)cli_need(reallocarray((void *)table->cells, (2 * table->count) + 1, sizeof(char *)));
    va_list arguments;
    va_start(arguments, format);
    table->cells[table->count++] = cli_format_line(format, arguments);
    va_end(arguments);
}

void cli_table_add_all(CliTable *table, const char *const *texts) {
    for (; *texts; texts++) cli_table_add(table, "%s", *texts);
}

void cli_table_add_shape(CliTable *table, const json_t *shape) {
    char *text = nullptr;
    size_t length;
    FILE *stream = cli_need(open_memstream(&text, &length));
    for (size_t i = 0; i < json_array_size(shape); i++) {
        const json_t *dim = json_array_get(shape, i);
        if (json_is_string(dim))
            (void)fprintf(stream, "%s%s", i ? ", " : "", json_string_value(dim));
        else
            (void)fprintf(stream, "%s%" JSON_INTEGER_FORMAT, i ? ", " : "", json_integer_value(dim));
    }
    (void)fclose(stream);
    cli_table_add(table, json_is_array(shape) ? "[%s]" : "unknown%s", (char *)cli_need(text));
    free(text);
}

void cli_table_print(CliTable *table) {
    const size_t columns = strlen(table->layout);
    int *widths = cli_need(calloc(columns, sizeof *widths));
    for (size_t i = 0; i < table->count; i++) {
        const int width = text_columns(table->cells[i]);
        if (width > widths[i % columns]) widths[i % columns] = width;
    }
    cli_progress_clear();
    int owed = 0; // spaces are printed only before more text, so that no line ends in them
    for (size_t i = 0; i < table->count; i++) {
        const size_t column = i % columns;
        const int padding = widths[column] - text_columns(table->cells[i]);
        const bool right = table->layout[column] == 'r';
        if (*table->cells[i]) {
            printf("%*s%s", owed + (right ? padding : 0), "", table->cells[i]);
            owed = right ? 0 : padding;
        } else {
            owed += padding;
        }
        owed += 2;
        if (column == columns - 1) {
            putchar('\n');
            owed = 0;
        }
        free(table->cells[i]);
    }
    free(widths);
    free((void *)table->cells);
    *table = (CliTable){table->layout};
}
