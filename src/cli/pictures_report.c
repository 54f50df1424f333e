// The results of `detect` and `classify`, as JSON lines or as a table. A failure also goes to standard error at once.
#include <stdio.h>
#include <unistd.h>

#include "pictures.h"

Report report_open(bool detects) {
    static char buffer[1 << 16];
    (void)setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    return (Report){detects, isatty(STDOUT_FILENO), {.layout = detects ? "llrrrrr" : "llr"}};
}

static void print_json(Report *report, const Picture *picture, const stoker_result *result) {
    Buffer *line = &report->line;
    line->size = 0;
    buffer_json_text(line, "{\"file\": ", picture->path);
    buffer_json_result(line, result, report->detects);
    if (picture->drawing) buffer_json_text(line, ", \"drawing\": ", picture->drawing);
    buffer_text(line, "}\n");
    (void)fwrite_unlocked(cli_need(line->failed ? nullptr : line->at), 1, line->size, stdout);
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
    buffer_free(&report->line);
    cli_progress_clear();
    if (!report->on_terminal || report->pictures < 2) return;
    char failures[40] = "";
    if (report->failures) (void)snprintf(failures, sizeof failures, ", %zu failed", report->failures);
    cli_note("%zu pictures in %.3g s%s", report->pictures, seconds, failures);
}
