// Runs a list of pictures, a wave at a time: the lanes decode theirs side by side, and then the model takes each in
// turn.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "vision/vision.h"

static void decode_or_verify(void *context, size_t item, int) {
    Lane *lane = (Lane *)context + (item / 2);
    (item % 2 ? lane_verify : lane_decode)(lane);
}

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

static Status finish_picture(stoker_vision *vision, Lane *lane, size_t used, Verdict *verdict, stoker_result *result) {
    *verdict = *lane_finish(lane);
    if (verdict->status == STOKER_DEVICE) return FAIL(STOKER_DEVICE, "%s", verdict->message);
    if (verdict->status == STOKER_OK) {
        Status status = run_model(vision, lane);
        if (status == STOKER_DEVICE) return status;
        if (status == STOKER_OK) status = read_result(vision, lane, used, result);
        verdict_record(verdict, status);
    }
    if (verdict->status != STOKER_OK) *result = (stoker_result){verdict->status, verdict->message};
    return STOKER_OK;
}

stoker_status stoker_vision_run(stoker_vision *vision, const stoker_picture *pictures, size_t count,
                                stoker_result *results) {
    TRY(scratch_reserve(&vision->verdicts, count, sizeof(Verdict)));
    Verdict *verdicts = vision->verdicts.at;
    size_t used = 0;
    for (size_t start = 0; start < count; start += vision->lane_count) {
        const size_t wave = (size_t)min64((int64_t)(count - start), (int64_t)vision->lane_count);
        for (size_t i = 0; i < wave; i++) vision->lanes[i].file = pictures[start + i];
        workers_run(vision->workers, 2 * wave, decode_or_verify, vision->lanes);
        for (size_t i = start; i < start + wave; i++) {
            TRY(finish_picture(vision, &vision->lanes[i - start], used, &verdicts[i], &results[i]));
            used += results[i].count;
        }
    }
    // The list may have moved as it grew, so only now can the results point into it.
    used = 0;
    for (stoker_result *result = results; result < results + count; used += result->count, result++)
        if (result->status == STOKER_OK) result->findings = (const stoker_finding *)vision->findings.at + used;
    return STOKER_OK;
}
