// From the rows of a run's outputs to the caller's results.
#include <stdio.h>
#include <string.h>

#include "vision/vision.h"

static Record *record_at(const stoker_vision *vision, size_t place) { return (Record *)vision->records.at + place; }

Status results_open(stoker_vision *vision, stoker_result *results, size_t count) {
    vision->results = results;
    vision->finding_count = 0;
    memset(vision->milliseconds, 0, sizeof vision->milliseconds);
    return scratch_reserve(&vision->records, count, sizeof(Record));
}

// The list may have moved as it grew, so only now can the results point into it.
void results_close(const stoker_vision *vision, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (vision->results[i].status == STOKER_OK)
            vision->results[i].findings = (stoker_finding *)vision->findings.at + record_at(vision, i)->first_finding;
}

void result_fail(const stoker_vision *vision, size_t place, Status status, const char *error) {
    Record *record = record_at(vision, place);
    (void)snprintf(record->error, sizeof record->error, "%s", error);
    vision->results[place] = (stoker_result){status, record->error};
}

static char *row_of(const stoker_tensor *output, size_t row) {
    return (char *)output->data +
           (row * (size_t)element_count(output->rank - 1, output->shape + 1) * stoker_type_size(output->type));
}

static Status read_detections(stoker_vision *vision, size_t row, size_t count, stoker_finding *findings) {
    const float *fields = (const float *)row_of(&vision->outputs[OUTPUT_FIRST_ROWS], row);
    if (count > (size_t)vision->outputs[OUTPUT_FIRST_ROWS].shape[1]) {
        const size_t bytes = count * ROW_FIELDS * sizeof *fields;
        TRY(scratch_reserve(&vision->fetched, bytes, 1));
        TRY(stoker_gpu_copy(vision->model, vision->fetched.at, row_of(&vision->outputs[OUTPUT_ALL_ROWS], row), bytes));
        fields = vision->fetched.at;
    }
    for (size_t i = 0; i < count; i++, fields += ROW_FIELDS) {
        findings[i] = (stoker_finding){(int)fmin(fields[ROW_CLASS], INT32_MAX), .score = fields[ROW_SCORE]};
        for (int k = 0; k < 4; k++) findings[i].box[k] = way_back(vision->ways_back[row][k % 2], fields[ROW_BOX + k]);
    }
    return STOKER_OK;
}

static void read_classes(const stoker_vision *vision, size_t row, size_t count, stoker_finding *findings) {
    const float *scores = (const float *)row_of(&vision->outputs[OUTPUT_SCORES], row);
    const int64_t *classes = (const int64_t *)row_of(&vision->outputs[OUTPUT_CLASSES], row);
    for (size_t i = 0; i < count; i++) findings[i] = (stoker_finding){(int)classes[i], .score = scores[i]};
}

static Status check_and_name(const Labels *labels, stoker_finding *finding) {
    if (!isfinite(finding->score + finding->box[0] + finding->box[1] + finding->box[2] + finding->box[3]))
        return FAIL(STOKER_INVALID, "the model's output is not finite; check the mean and the scale");
    if (finding->class_index < 0) return FAIL(STOKER_INVALID, "the model gave a negative class");
    if (labels->count && (size_t)finding->class_index >= labels->count)
        return FAIL(STOKER_INVALID, "the model gave class %d, but there are %zu labels", finding->class_index,
                    labels->count);
    finding->label = labels->count ? labels->at[finding->class_index] : nullptr;
    return STOKER_OK;
}

Status result_read(stoker_vision *vision, const Subject *subject, size_t row) {
    const bool detects = vision->assembly.detects;
    const size_t found = (size_t)(detects ? *(const int32_t *)row_of(&vision->outputs[OUTPUT_COUNT], row)
                                          : vision->outputs[OUTPUT_SCORES].shape[1]);
    const size_t limit = vision->max_detections, count = limit && limit < found ? limit : found;
    TRY(scratch_reserve(&vision->findings, vision->finding_count + count + 1, sizeof(stoker_finding)));
    stoker_finding *findings = (stoker_finding *)vision->findings.at + vision->finding_count;
    if (detects)
        TRY(read_detections(vision, row, count, findings));
    else
        read_classes(vision, row, count, findings);
    for (size_t i = 0; i < count; i++) TRY(check_and_name(&vision->assembly.labels, &findings[i]));
    record_at(vision, subject->place)->first_finding = vision->finding_count;
    vision->finding_count += count;
    vision->results[subject->place] = (stoker_result){.width = subject->size[AXIS_X],
                                                      .height = subject->size[AXIS_Y],
                                                      .decoder = subject->decoder,
                                                      .count = count,
                                                      .dropped = found - count};
    return STOKER_OK;
}
