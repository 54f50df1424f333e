// Runs a list of pictures in waves. While the model takes each picture of one wave in turn, the lanes of the other bank
// decode the next wave side by side.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "vision/vision.h"

static Status run_model(stoker_vision *vision, Lane *lane) {
    stoker_tensor *picture = &vision->inputs[INPUT_PICTURE];
    picture->data = lane->raster.data;
    picture->memory = lane->raster.memory;
    picture->bytes = lane->raster.bytes;
    picture->shape[0] = (int64_t)lane->raster.bytes;
    vision->inputs[INPUT_SAMPLING].data = lane->sampling;
    vision->inputs[INPUT_MAPPING].data = lane->mapping;
    // A run describes its outputs in the tensors that it is given, and the next one needs their whole room again.
    stoker_tensor outputs[MAX_OUTPUTS];
    memcpy(outputs, vision->outputs, sizeof outputs);
    TRY(stoker_session_run(vision->session, vision->inputs, vision->input_count, outputs, vision->output_count));
    vision->outputs[0].shape[0] = outputs[0].shape[0];
    return STOKER_OK;
}

static Status read_finding(const stoker_vision *vision, size_t i, stoker_finding *finding) {
    const float *numbers = vision->outputs[0].data;
    if (vision->assembly.detects) {
        const float *row = numbers + (i * ROW_FIELDS);
        *finding = (stoker_finding){(int)fmin(row[ROW_CLASS], INT32_MAX), .score = row[ROW_SCORE]};
        memcpy(finding->box, &row[ROW_BOX], sizeof finding->box);
    } else {
        *finding = (stoker_finding){(int)((const int64_t *)vision->outputs[1].data)[i], .score = numbers[i]};
    }
    if (!isfinite(finding->score + finding->box[0] + finding->box[1] + finding->box[2] + finding->box[3]))
        return FAIL(STOKER_INVALID, "the model's output is not finite; check the mean and the scale");
    const Labels *labels = &vision->assembly.labels;
    if (finding->class_index < 0) return FAIL(STOKER_INVALID, "the model gave a negative class");
    if (labels->count && (size_t)finding->class_index >= labels->count)
        return FAIL(STOKER_INVALID, "the model gave class %d, but there are %zu labels", finding->class_index,
                    labels->count);
    finding->label = labels->count ? labels->at[finding->class_index] : nullptr;
    return STOKER_OK;
}

// Describes the latest run, and puts its findings after the first `used` of the list.
static Status read_result(stoker_vision *vision, const Lane *lane, size_t used, stoker_result *result) {
    const size_t found = (size_t)vision->outputs[0].shape[0], limit = vision->max_detections;
    const size_t count = limit && limit < found ? limit : found;
    TRY(scratch_reserve(&vision->findings, used + count + 1, sizeof(stoker_finding)));
    for (size_t i = 0; i < count; i++) TRY(read_finding(vision, i, (stoker_finding *)vision->findings.at + used + i));
    *result = (stoker_result){.width = lane->upright[AXIS_X],
                              .height = lane->upright[AXIS_Y],
                              .decoder = lane->decoder,
                              .count = count,
                              .dropped = found - count};
    return STOKER_OK;
}

typedef struct {
    Lane *lanes;
    size_t start, count;
} Wave;

typedef struct {
    stoker_vision *vision;
    stoker_result *results;
    Wave decoded, decoding;
    size_t findings;
    const Verdict *fatal; // null until the device fails
} Run;

static void finish_wave(Run *run) {
    stoker_vision *vision = run->vision;
    for (size_t i = 0; i < run->decoded.count && !run->fatal; i++) {
        Lane *lane = &run->decoded.lanes[i];
        Verdict *verdict = (Verdict *)vision->verdicts.at + run->decoded.start + i;
        stoker_result *result = &run->results[run->decoded.start + i];
        *verdict = *lane_finish(lane);
        if (verdict->status == STOKER_OK) verdict_record(verdict, run_model(vision, lane));
        if (verdict->status == STOKER_OK) verdict_record(verdict, read_result(vision, lane, run->findings, result));
        if (verdict->status != STOKER_OK) *result = (stoker_result){verdict->status, verdict->message};
        if (verdict->status == STOKER_DEVICE) run->fatal = verdict;
        run->findings += result->count;
    }
}

// Item 0 is the model's, and each lane has two.
static void work(void *context, size_t item, int) {
    Run *run = context;
    if (item == 0)
        finish_wave(run);
    else
        (item % 2 ? lane_decode : lane_verify)(&run->decoding.lanes[(item - 1) / 2]);
}

stoker_status stoker_vision_run(stoker_vision *vision, const stoker_picture *pictures, size_t count,
                                stoker_result *results) {
    if (!vision || (count && (!pictures || !results))) return FAIL(STOKER_INVALID, "%s was given a null", __func__);
    TRY(scratch_reserve(&vision->verdicts, count, sizeof(Verdict)));
    Run run = {vision, results};
    for (size_t start = 0, bank = 0; start < count || run.decoded.count; start += run.decoding.count, bank ^= 1) {
        const size_t size = (size_t)min64((int64_t)(count - start), (int64_t)vision->lane_count);
        run.decoding = (Wave){vision->lanes[bank], start, size};
        for (size_t i = 0; i < size; i++) run.decoding.lanes[i].file = pictures[start + i];
        workers_run(vision->workers, 1 + (2 * size), work, &run);
        if (run.fatal) return FAIL(STOKER_DEVICE, "%s", run.fatal->message);
        run.decoded = run.decoding;
    }
    // The list may have moved as it grew, so only now can the results point into it.
    for (size_t i = 0, used = 0; i < count; used += results[i++].count)
        if (results[i].status == STOKER_OK) results[i].findings = (const stoker_finding *)vision->findings.at + used;
    return STOKER_OK;
}
