// Pictures in a BYTES input, and what was found in them as outputs. The findings of all pictures follow one another.
#include <string.h>

#include "serve/served.h"

enum { COUNTS, DROPPED, ERRORS, CLASSES, LABELS, SCORES, BOXES, OUTPUTS };

bool findings_take_pictures(Job *job) {
    const stoker_tensor *input = job->inputs;
    if (!job->task) job->task = job->served->picture_task;
    if (!job->task) return INVALID(job, "input '%s' is BYTES, but the model does not take a picture", input->name);
    job->rows = element_count(input->rank, input->shape);
    job->pictures = job_allocate(job, (size_t)job->rows, sizeof *job->pictures);
    NEED(job->pictures);
    Bytes rest = {input->data, input->bytes}, file;
    int64_t found = 0;
    while (found < job->rows && bytes_next(&rest, &file)) job->pictures[found++] = (stoker_picture){file.at, file.size};
    return (found == job->rows && !rest.size) ||
           INVALID(job, "input '%s' does not hold the %lld elements of its shape, each after its length in four bytes",
                   input->name, (long long)job->rows);
}

// A file with a bad header takes none, and gets its error from the run.
bool findings_measure_pictures(Job *job) {
    job->pixel_bytes = job_allocate(job, (size_t)job->rows, sizeof *job->pixel_bytes);
    NEED(job->pixel_bytes);
    for (int64_t i = 0; i < job->rows; i++) {
        stoker_image image;
        (void)stoker_image_measure(job->pictures[i].data, job->pictures[i].bytes, &image);
        job->bytes += job->pixel_bytes[i] = 3 * (size_t)image.width * (size_t)image.height;
        if (job->pixel_bytes[i] > memory_limit(job->server))
            return REFUSE(&job->failure, CODE_TOO_LARGE,
                          "a picture of %d x %d needs more than %d MiB; see --max-memory", image.width, image.height,
                          job->server->memory_mib);
    }
    return true;
}

static Bytes bytes_of(const char *text) { return (Bytes){(const unsigned char *)text, text ? strlen(text) : 0}; }

// A client that does not ask for the errors would take a bad picture for an empty one.
static bool check_errors(Job *job) {
    for (size_t i = 0; i < job->wanted_count; i++)
        if (strcmp(job->wanted[i].name, "errors") == 0) return true;
    for (int64_t i = 0; i < job->rows; i++)
        if (job->results[i].status)
            return REFUSE(&job->failure, code_of(job->results[i].status), "picture %lld: %s", (long long)i,
                          job->results[i].error);
    return true;
}

static bool make_room(Job *job) {
    int64_t found = 0;
    size_t text_bytes[OUTPUTS] = {};
    for (const stoker_result *result = job->results; result < job->results + job->rows; result++) {
        found += (int64_t)result->count;
        text_bytes[ERRORS] += bytes_of(result->error).size;
        for (size_t i = 0; i < result->count; i++) text_bytes[LABELS] += bytes_of(result->findings[i].label).size;
    }
    const stoker_tensor outputs[OUTPUTS] = {
        {"counts", STOKER_INT32, 1, {job->rows}}, {"dropped", STOKER_INT32, 1, {job->rows}},
        {"errors", TYPE_BYTES, 1, {job->rows}},   {"classes", STOKER_INT32, 1, {found}},
        {"labels", TYPE_BYTES, 1, {found}},       {"scores", STOKER_FLOAT32, 1, {found}},
        {"boxes", STOKER_FLOAT32, 2, {found, 4}}};
    job->outputs = job_allocate(job, 1, sizeof outputs);
    NEED(job->outputs);
    memcpy(job->outputs, outputs, sizeof outputs);
    for (int i = 0; i < OUTPUTS; i++) {
        const size_t count = (size_t)element_count(outputs[i].rank, outputs[i].shape);
        job->outputs[i].data = job_allocate(job, (4 * count) + text_bytes[i], 1);
        NEED(job->outputs[i].data);
    }
    job->output_count = job->task == TASK_DETECT ? OUTPUTS : BOXES;
    return true;
}

static void append(stoker_tensor *tensor, const void *elements, size_t bytes) {
    memcpy((char *)tensor->data + tensor->bytes, elements, bytes);
    tensor->bytes += bytes;
}

bool findings_describe(Job *job) {
    NEED(check_errors(job) && make_room(job));
    stoker_tensor *outputs = job->outputs;
    for (const stoker_result *result = job->results; result < job->results + job->rows; result++) {
        append(&outputs[COUNTS], &(int32_t){(int32_t)result->count}, sizeof(int32_t));
        append(&outputs[DROPPED], &(int32_t){(int32_t)result->dropped}, sizeof(int32_t));
        bytes_append(&outputs[ERRORS], bytes_of(result->error));
        for (size_t i = 0; i < result->count; i++) {
            const stoker_finding *finding = &result->findings[i];
            append(&outputs[CLASSES], &finding->class_index, sizeof(int32_t));
            bytes_append(&outputs[LABELS], bytes_of(finding->label));
            append(&outputs[SCORES], &finding->score, sizeof finding->score);
            append(&outputs[BOXES], finding->box, sizeof finding->box);
        }
    }
    return true;
}
