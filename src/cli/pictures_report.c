// The results of `detect` and `classify`, as JSON lines or as a table. A failure also goes to standard error at once.
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "pictures.h"

Report report_open(bool detects) {
    return (Report){detects, isatty(STDOUT_FILENO), {.layout = detects ? "llrrrrr" : "llr"}};
}

static json_t *rounded(float number, double steps_in_one) {
    return json_real(round(number * steps_in_one) / steps_in_one);
}

static json_t *finding_json(const stoker_finding *finding, bool with_box) {
    json_t *object = cli_need(json_pack("{s:i,s:s?,s:o}", "class", finding->class_index, "label", finding->label,
                                        "score", rounded(finding->score, 1e6)));
    const float *box = finding->box;
    if (with_box)
        json_object_set_new(object, "box",
                            cli_need(json_pack("[oooo]", rounded(box[0], 100), rounded(box[1], 100),
                                               rounded(box[2], 100), rounded(box[3], 100))));
    return object;
}

static void print_json(const Report *report, const Picture *picture, const stoker_result *result) {
    json_t *findings = cli_need(json_array());
    for (size_t i = 0; i < result->count; i++)
        json_array_append_new(findings, finding_json(&result->findings[i], report->detects));
    json_t *line = cli_need(json_pack("{s:o,s:i,s:i,s:o}", "file", cli_json_text(picture->path), "width", result->width,
                                      "height", result->height, report->detects ? "detections" : "classes", findings));
    if (result->dropped) json_object_set_new(line, "dropped", json_integer((json_int_t)result->dropped));
    if (picture->drawing) json_object_set_new(line, "drawing", cli_json_text(picture->drawing));
    cli_print_json(line);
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
    report->by_nvjpeg += result->decoder == STOKER_DECODER_NVJPEG;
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

void report_close(Report *report, double seconds) {
    cli_progress_clear();
    if (report->table.count) cli_table_print(&report->table);
    if (!report->on_terminal || report->pictures < 2) return;
    char failures[40] = "", decoder[48] = "";
    if (report->failures) (void)snprintf(failures, sizeof failures, ", %zu failed", report->failures);
    if (report->by_nvjpeg) (void)snprintf(decoder, sizeof decoder, ", %zu decoded by nvJPEG", report->by_nvjpeg);
    cli_note("%zu pictures in %.3g s%s%s", report->pictures, seconds, decoder, failures);
}
