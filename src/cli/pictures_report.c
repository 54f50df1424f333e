// The results of `detect` and `classify`, as JSON lines or as a table. A failure also goes to standard error at once.
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "pictures.h"

Report report_open(bool detects) {
    static char buffer[1 << 16];
    (void)setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    return (Report){detects, isatty(STDOUT_FILENO), {.layout = detects ? "llrrrrr" : "llr"}};
}

// A GPU finds boxes faster than Jansson could print them, so it gets only the strings that need more than quotes.

static void put(const char *text) { (void)fputs_unlocked(text, stdout); }

static void put_text(const char *text) {
    const char *c = text;
    while (*c >= ' ' && *c <= '~' && *c != '"' && *c != '\\') c++;
    if (*c) {
        json_t *value = cli_json_text(text);
        (void)json_dumpf(value, stdout, JSON_ENCODE_ANY);
        json_decref(value);
        return;
    }
    put("\"");
    put(text);
    put("\"");
}

// Rounded to `decimals` places, with no zeros at the end but one after the point.
static void put_number(const char *before, double number, int decimals) {
    put(before);
    double scaled = fabs(number);
    for (int i = 0; i < decimals; i++) scaled *= 10;
    if (scaled > 1e18) {
        printf("%.7g", number);
        return;
    }
    long long digits = llround(scaled);
    for (; decimals > 1 && digits % 10 == 0; decimals--) digits /= 10;
    char text[32] = {}, *start = text + sizeof text - 1;
    for (int i = 0; digits || i <= decimals; i++, digits /= 10) {
        if (i && i == decimals) *--start = '.';
        *--start = (char)('0' + (digits % 10));
    }
    if (number < 0) *--start = '-';
    put(start);
}

static void put_finding(const stoker_finding *finding, bool with_box) {
    put_number("{\"class\": ", finding->class_index, 0);
    put(finding->label ? ", \"label\": " : ", \"label\": null");
    if (finding->label) put_text(finding->label);
    put_number(", \"score\": ", finding->score, 6);
    for (int i = 0; with_box && i < 4; i++) put_number(i ? ", " : ", \"box\": [", finding->box[i], 2);
    put(with_box ? "]}" : "}");
}

static void print_json(const Report *report, const Picture *picture, const stoker_result *result) {
    put("{\"file\": ");
    put_text(picture->path);
    put_number(", \"width\": ", result->width, 0);
    put_number(", \"height\": ", result->height, 0);
    put(report->detects ? ", \"detections\": [" : ", \"classes\": [");
    for (size_t i = 0; i < result->count; i++) {
        if (i) put(", ");
        put_finding(&result->findings[i], report->detects);
    }
    put("]");
    if (result->dropped) put_number(", \"dropped\": ", (double)result->dropped, 0);
    if (picture->drawing) {
        put(", \"drawing\": ");
        put_text(picture->drawing);
    }
    put("}\n");
}

static void start_row(Report *report, const char *file) {
    static const char *const headings[] = {"file", "label", "score", "x1", "y1", "x2", "y2"};
    if (!report->table.count)
        for (size_t i = 0; report->table.layout[i]; i++) cli_table_add(&report->table, "%s", headings[i]);
    cli_table_add(&report->table, "%s", file);
}

static void add_remark(Report *report, const char *file, const char *remark) {
    start_row(report, file);
    cli_table_add(&report->table, "(%s)", remark);
    for (size_t i = 2; report->table.layout[i]; i++) cli_table_add(&report->table, "%s", "");
}

static void add_rows(Report *report, const Picture *picture, const stoker_result *result) {
    if (!result->count) add_remark(report, picture->path, "nothing found");
    for (size_t i = 0; i < result->count; i++) {
        const stoker_finding *finding = &result->findings[i];
        start_row(report, i ? "" : picture->path);
        if (finding->label)
            cli_table_add(&report->table, "%s", finding->label);
        else
            cli_table_add(&report->table, "class %d", finding->class_index);
        cli_table_add(&report->table, "%.3f", finding->score);
        for (int k = 0; report->detects && k < 4; k++) cli_table_add(&report->table, "%.0f", finding->box[k]);
    }
    char more[32];
    (void)snprintf(more, sizeof more, "%zu more", result->dropped);
    if (result->dropped) add_remark(report, "", more);
}

void report_result(Report *report, const Picture *picture, const stoker_result *result) {
    report->pictures++;
    if (report->on_terminal)
        add_rows(report, picture, result);
    else
        print_json(report, picture, result);
}

void report_failure(Report *report, const Picture *picture, const char *error) {
    report->pictures++;
    report->failures++;
    cli_note("%s: %s", picture->path, error);
    if (report->on_terminal) return;
    cli_print_json(
        cli_need(json_pack("{s:o,s:o}", "file", cli_json_text(picture->path), "error", cli_json_text(error))));
}

bool report_flush(Report *report, bool all) {
    enum { PAGE_CELLS = 4096 };
    if (report->table.count > (all ? 0 : PAGE_CELLS)) cli_table_print(&report->table);
    return fflush(stdout) == 0 && !ferror(stdout);
}

void report_close(Report *report, double seconds) {
    cli_progress_clear();
    if (!report->on_terminal || report->pictures < 2) return;
    char failures[40] = "";
    if (report->failures) (void)snprintf(failures, sizeof failures, ", %zu failed", report->failures);
    cli_note("%zu pictures in %.3g s%s", report->pictures, seconds, failures);
}
