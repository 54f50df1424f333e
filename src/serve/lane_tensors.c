// Runs jobs of tensors on a session. Where the model is shown to keep rows apart, the rows of a batch of jobs are one
// sequence, which is cut into runs: small jobs share one, and a job that is too large takes several.
#include <string.h>

#include "serve/served.h"

typedef struct {
    Served *served;
    stoker_model *model;
    stoker_session *session;
    bool gpu;
    size_t input_count, output_count;
    stoker_tensor *inputs, *outputs; // of a run of gathered rows
    Buffer *memory;                  // theirs, the inputs' first
    json_t *proven;                  // its keys are shapes
} Instance;

static void free_memory(const Instance *instance) {
    for (size_t i = 0; i < instance->input_count + instance->output_count; i++) buffer_free(&instance->memory[i]);
}

static void close_instance(void *resource) {
    Instance *instance = resource;
    stoker_session_destroy(instance->session);
    free_memory(instance);
    json_decref(instance->proven);
    free(instance->memory);
    free(instance->inputs);
    free(instance);
}

static void *open_instance(Served *served, Task, size_t device, bool, Failure *failure) {
    Instance *instance = cli_need(malloc(sizeof *instance));
    *instance = (Instance){served, served->models[device], .proven = cli_need(json_object())};
    (void)stoker_model_inputs(instance->model, &instance->input_count);
    (void)stoker_model_outputs(instance->model, &instance->output_count);
    const size_t count = instance->input_count + instance->output_count;
    instance->inputs = cli_need(calloc(count + 1, sizeof *instance->inputs));
    instance->outputs = instance->inputs + instance->input_count;
    instance->memory = cli_need(calloc(count + 1, sizeof *instance->memory));
    stoker_status status = stoker_session_create(instance->model, &instance->session);
    instance->gpu = stoker_session_stream(instance->session);
    if (instance->gpu) status = stoker_session_set_timing(instance->session, true);
    if (succeeded(failure, status)) return instance;
    close_instance(instance);
    return nullptr;
}

static int64_t room(const Served *served) { return served->mixes ? 1 : served->most_rows; }

static bool joins(const Job *first, const Job *other) {
    if (!other->rows || first->input_count != other->input_count) return false;
    for (size_t i = 0; i < first->input_count; i++) {
        const stoker_tensor *a = &first->inputs[i], *b = &other->inputs[i];
        if (a->type != b->type || a->rank != b->rank || strcmp(a->name, b->name) != 0 ||
            memcmp(a->shape + 1, b->shape + 1, (size_t)(a->rank - 1) * sizeof *a->shape) != 0)
            return false;
    }
    return true;
}

static bool is_ready(void *instance, const Job *job) {
    return stoker_session_is_ready(((Instance *)instance)->session, job->inputs, job->input_count);
}

// Runs for the jobs from `first` up to `end`.
static stoker_status run_timed(const Instance *instance, Job *first, const Job *end, const stoker_tensor *inputs,
                               stoker_tensor *outputs) {
    const double start = cli_now_ms();
    const stoker_status status =
        stoker_session_run(instance->session, inputs, first->input_count, outputs, instance->output_count);
    stoker_stats stats = {sizeof stats, .execute_ms = cli_now_ms() - start};
    if (status) return status;
    if (instance->gpu) (void)stoker_session_stats(instance->session, &stats);
    lane_note_run(first, end, &stats, 0);
    return STOKER_OK;
}

static bool run_alone(const Instance *instance, Job *job) {
    const size_t count = job->output_count = instance->output_count;
    job->outputs = job_allocate(job, count, sizeof *job->outputs);
    NEED(job->outputs);
    NEED(succeeded(&job->failure,
                   stoker_session_prepare(instance->session, job->inputs, job->input_count, job->outputs, count)));
    for (stoker_tensor *output = job->outputs; output < job->outputs + count; output++) {
        output->data = job_allocate(job, output->bytes, 1);
        NEED(output->data);
    }
    NEED(succeeded(&job->failure, run_timed(instance, job, job->next, job->inputs, job->outputs)));
    for (size_t i = 0; i < count; i++) job->outputs[i].bytes = tensor_bytes(&job->outputs[i]);
    return true;
}

// Runs of gathered rows

static size_t row_bytes(const stoker_tensor *tensor) {
    return (size_t)element_count(tensor->rank - 1, tensor->shape + 1) * stoker_type_size(tensor->type);
}

static void describe_inputs(const Instance *instance, const Job *job, int64_t rows) {
    for (size_t i = 0; i < instance->input_count; i++) {
        stoker_tensor *input = &instance->inputs[i];
        *input = job->inputs[i];
        input->shape[0] = rows;
        input->bytes = tensor_bytes(input);
    }
}

static bool is_proven(const Instance *instance, const Job *job, Failure *doubt) {
    enum { MAX_PROOFS = 4096 };
    if (instance->served->mixes || job->input_count != instance->input_count) return false;
    describe_inputs(instance, job, min64(job->rows, instance->served->most_rows));
    Buffer key = {};
    for (const stoker_tensor *input = job->inputs; input < job->inputs + job->input_count; input++)
        buffer_put(&key, input->shape + 1, sizeof input->shape - sizeof *input->shape);
    bool proven = !key.failed && json_object_getn(instance->proven, key.at, key.size);
    if (!proven && !key.failed && served_check_rows(instance->served, instance->model, instance->inputs, doubt)) {
        if (json_object_size(instance->proven) == MAX_PROOFS) (void)json_object_clear(instance->proven);
        proven = json_object_setn_new_nocheck(instance->proven, key.at, key.size, json_true()) == 0;
    }
    buffer_free(&key);
    return proven;
}

static bool give_memory(const Instance *instance, stoker_tensor *tensors, size_t count, Failure *failure) {
    for (stoker_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        Buffer *memory = &instance->memory[tensor - instance->inputs];
        if (tensor->bytes >= memory->room || memory->failed) buffer_free(memory);
        if (!buffer_reserve(memory, tensor->bytes)) return REFUSE(failure, CODE_UNAVAILABLE, "out of memory");
        tensor->data = memory->at;
    }
    return true;
}

// Makes room in a job for its rows of outputs like the instance's.
static bool make_outputs(const Instance *instance, Job *job) {
    job->output_count = instance->output_count;
    job->outputs = job_allocate(job, job->output_count, sizeof *job->outputs);
    NEED(job->outputs);
    for (size_t i = 0; i < job->output_count; i++) {
        stoker_tensor *output = &job->outputs[i];
        *output = instance->outputs[i];
        output->shape[0] = job->rows;
        output->bytes = tensor_bytes(output);
        output->data = job_allocate(job, output->bytes, 1);
        NEED(output->data);
    }
    return true;
}

static void copy_rows(size_t count, const stoker_tensor *to, int64_t to_row, const stoker_tensor *from,
                      int64_t from_row, int64_t rows) {
    for (size_t i = 0; i < count; i++) {
        const int64_t row = (int64_t)row_bytes(&to[i]);
        if (row)
            memcpy((char *)to[i].data + (to_row * row), (char *)from[i].data + (from_row * row), (size_t)(rows * row));
    }
}

// Runs `rows` of the batch, after the `done` of its first job that have been run.
static bool run_rows(const Instance *instance, Job *batch, int64_t done, int64_t rows, Failure *failure) {
    const size_t inputs = instance->input_count, outputs = instance->output_count;
    describe_inputs(instance, batch, rows);
    NEED(give_memory(instance, instance->inputs, inputs, failure));
    int64_t at = 0;
    for (const Job *job = batch; job; at += job->rows, job = job->next)
        copy_rows(inputs, instance->inputs, at, job->inputs, done, min64(job->rows, rows));
    NEED(succeeded(failure,
                   stoker_session_prepare(instance->session, instance->inputs, inputs, instance->outputs, outputs)));
    NEED(give_memory(instance, instance->outputs, outputs, failure));
    NEED(succeeded(failure, run_timed(instance, batch, nullptr, instance->inputs, instance->outputs)));
    at = 0;
    for (Job *job = batch; job; at += job->rows, job = job->next)
        if (!job->failure.code && (done || make_outputs(instance, job)))
            copy_rows(outputs, job->outputs, done, instance->outputs, at, min64(job->rows, rows));
    return true;
}

// After a failure each job runs alone, so that only the one at fault fails, and with a message about its own inputs.
[[gnu::nonnull]] static void run(void *resource, Job *batch) {
    const Instance *instance = resource;
    const int64_t most = instance->served->most_rows;
    int64_t rows = 0;
    for (const Job *job = batch; job; job = job->next) rows += job->rows;
    Failure doubt = {};
    bool ran = (batch->next || rows > most) && is_proven(instance, batch, &doubt);
    for (int64_t done = 0; ran && done < rows && !(done && batch->failure.code); done += most) {
        // A job that is too large for one run is already alone.
        ran = run_rows(instance, batch, done, min64(rows - done, most), batch->next ? &(Failure){} : &batch->failure);
    }
    for (Job *job = batch; job && !ran; job = job->next)
        if (!job->failure.code) (void)run_alone(instance, job);
    // Shapes that the model cannot run fail the proof too, and say nothing of other requests.
    if (doubt.code && !batch->failure.code) served_stop_merging(instance->served, doubt.text);
    if (!memory_may_be_kept(instance->served->server)) free_memory(instance);
}

const LaneKind TENSOR_LANE = {open_instance, close_instance, room, joins, is_ready, run};
