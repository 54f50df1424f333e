#include "timing.h"

#include <string.h>

#include "npy.h"

static int place_tensors(Timing *timing) {
    const Job *job = timing->job;
    const size_t count = job->input_count + job->output_count;
    timing->tensors = cli_need(calloc(count, sizeof *timing->tensors));
    for (size_t i = 0; i < count; i++) {
        const bool input = i < job->input_count;
        const stoker_tensor *host = input ? &job->inputs[i] : &job->outputs[i - job->input_count];
        stoker_tensor *tensor = &timing->tensors[i];
        *tensor = *host;
        if (!timing->on_gpu) continue;
        CLI_TRY(cli_check(stoker_gpu_allocate(job->model, host->bytes, &tensor->data)));
        tensor->memory = STOKER_GPU;
        if (input) CLI_TRY(cli_check(stoker_gpu_copy(job->model, tensor->data, host->data, host->bytes)));
    }
    return EXIT_SUCCESS;
}

static int fetch_outputs(const Timing *timing) {
    const Job *job = timing->job;
    for (size_t i = 0; i < job->output_count; i++) {
        const stoker_tensor *result = &timing->tensors[job->input_count + i];
        stoker_tensor *host = &job->outputs[i];
        memcpy(host->shape, result->shape, sizeof host->shape);
        if (timing->on_gpu)
            CLI_TRY(cli_check(stoker_gpu_copy(job->model, host->data, result->data, tensor_bytes(host))));
    }
    return EXIT_SUCCESS;
}

static int run_once(const Timing *timing, double origin, Sample *sample) {
    const Job *job = timing->job;
    stoker_tensor *outputs = timing->tensors + job->input_count;
    const double start = cli_now_ms();
    stoker_status status = (timing->in_parts ? stoker_session_start : stoker_session_run)(
        job->session, timing->tensors, job->input_count, outputs, job->output_count);
    const double queued = cli_now_ms();
    *sample = (Sample){start - origin, queued - start};
    if (status || !timing->in_parts) return cli_check(status);

    status = stoker_session_finish(job->session, outputs, job->output_count);
    sample->wall = cli_now_ms() - start;
    sample->queueing = queued - start;
    stoker_stats stats = {sizeof stats};
    if (!status) status = stoker_session_stats(job->session, &stats);
    sample->copy_in = timing->on_gpu ? 0 : stats.copy_in_ms;
    sample->compute = stoker_session_stream(job->session) ? stats.execute_ms : sample->wall;
    sample->copy_out = timing->on_gpu ? 0 : stats.copy_out_ms;
    return cli_check(status);
}

// It settles what the made-up inputs are, and whether float16 overflows: a run that is only started cannot be redone.
static stoker_status run_first(Job *job, void *) {
    return stoker_session_run(job->session, job->inputs, job->input_count, job->outputs, job->output_count);
}

int timing_run(Timing *timing) {
    Job *job = timing->job;
    const bool gpu = stoker_session_stream(job->session);
    timing->on_gpu &= gpu;
    CLI_TRY(job_try_inputs(job, run_first, nullptr));
    CLI_TRY(place_tensors(timing));
    if (gpu && timing->in_parts) CLI_TRY(cli_check(stoker_session_set_timing(job->session, true)));

    const double origin = cli_now_ms();
    Sample latest;
    do {
        CLI_TRY(run_once(timing, origin, &latest));
        timing->warm_up_runs++;
    } while (latest.start + latest.wall < timing->warm_up_ms);
    for (size_t room = 0; timing->runs < MAX_RUNS;) {
        if (timing->runs == room) {
            room = (2 * room) + 1024;
            timing->samples = cli_need(reallocarray(timing->samples, room, sizeof *timing->samples));
        }
        CLI_TRY(run_once(timing, origin, &latest));
        timing->samples[timing->runs++] = latest;
        const double elapsed = latest.start + latest.wall - timing->samples->start;
        if (timing->runs >= (size_t)timing->least_runs && elapsed >= timing->least_ms) break;
    }
    return fetch_outputs(timing);
}

int timing_profile(const Timing *timing, json_t **profile) {
    const Job *job = timing->job;
    char *text;
    CLI_TRY(cli_check(stoker_session_profile(job->session, timing->tensors, job->input_count,
                                             timing->tensors + job->input_count, job->output_count, &text)));
    *profile = cli_need(json_loads(text, 0, nullptr));
    free(text);
    return EXIT_SUCCESS;
}

void timing_free(Timing *timing) {
    const Job *job = timing->job;
    for (size_t i = 0; timing->tensors && i < job->input_count + job->output_count; i++)
        if (timing->tensors[i].memory == STOKER_GPU) stoker_gpu_free(job->model, timing->tensors[i].data);
    free(timing->tensors);
    free(timing->samples);
}

static int by_time(const void *a, const void *b) {
    const double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

double *timing_sorted(const Timing *timing, double (*figure)(const Sample *sample)) {
    double *sorted = cli_need(calloc(timing->runs, sizeof *sorted));
    for (size_t i = 0; i < timing->runs; i++) sorted[i] = figure(&timing->samples[i]);
    qsort(sorted, timing->runs, sizeof *sorted, by_time);
    return sorted;
}

double sorted_median(const double *sorted, size_t count) { return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2; }

double sorted_percentile(const double *sorted, size_t count, double percent) {
    const size_t above = (size_t)((100 - percent) * (double)count / 100);
    return sorted[above < count ? count - 1 - above : 0];
}
