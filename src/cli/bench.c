// stoker bench: the wall time of a run and its wait, as a program that uses the library would see it.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "job.h"
#include "npy.h"
#include "profile.h"

// The warm-up lets a GPU's clocks rise.
enum { WARM_UP_MS = 300, TIMING_MS = 1000 };
enum { LEAST_RUNS = 10, MAX_RUNS = 10'000'000 };

typedef struct {
    Job job;
    bool json, on_gpu;      // the second says where inputs and outputs are
    int runs;               // 0 to fill TIMING_MS
    stoker_tensor *tensors; // what a run is given: the inputs, and then the outputs
    double *times;
    bool profiled;
    json_t *profile;
} Bench;

static bool take_io(const char *text, void *target) {
    *(bool *)target = strcmp(text, "device") == 0;
    return *(bool *)target || strcmp(text, "host") == 0;
}

static bool take_runs(const char *text, void *target) {
    return cli_take_count(text, target) && *(int *)target <= MAX_RUNS;
}

static double now_ms(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return ((double)now.tv_sec * 1e3) + ((double)now.tv_nsec / 1e6);
}

// Reals are spread from 0 to 1, since a GPU draws less power on zeros and runs faster. Integers may be indices, so
// they stay 0.
static void fill(const stoker_tensor *tensor) {
    unsigned short seed[3] = {1};
    for (size_t i = 0; i < tensor->bytes / stoker_type_size(tensor->type); i++) {
        const double sample = erand48(seed);
        if (tensor->type == STOKER_FLOAT64) ((double *)tensor->data)[i] = sample;
        if (tensor->type == STOKER_FLOAT32) ((float *)tensor->data)[i] = (float)sample;
        if (tensor->type == STOKER_FLOAT16) ((_Float16 *)tensor->data)[i] = (_Float16)sample;
    }
}

// The inputs that the user left out get their memory only once the library has accepted their shapes.
static int prepare(Job *job) {
    const size_t given = job->input_count;
    CLI_TRY(job_describe_missing_inputs(job));
    CLI_TRY(job_prepare(job));
    for (size_t i = given; i < job->input_count; i++) {
        job->inputs[i].data = cli_need(calloc(job->inputs[i].bytes + 1, 1));
        fill(&job->inputs[i]);
    }
    return EXIT_SUCCESS;
}

static int place_tensors(Bench *bench) {
    const Job *job = &bench->job;
    const size_t count = job->input_count + job->output_count;
    bench->tensors = cli_need(calloc(count, sizeof *bench->tensors));
    for (size_t i = 0; i < count; i++) {
        const bool input = i < job->input_count;
        const stoker_tensor *host = input ? &job->inputs[i] : &job->outputs[i - job->input_count];
        stoker_tensor *tensor = &bench->tensors[i];
        *tensor = *host;
        if (!bench->on_gpu) continue;
        CLI_TRY(cli_check(stoker_gpu_allocate(job->model, host->bytes, &tensor->data)));
        tensor->memory = STOKER_GPU;
        if (input) CLI_TRY(cli_check(stoker_gpu_copy(job->model, tensor->data, host->data, host->bytes)));
    }
    return EXIT_SUCCESS;
}

static int fetch_outputs(Bench *bench) {
    const Job *job = &bench->job;
    for (size_t i = 0; i < job->output_count; i++) {
        const stoker_tensor *result = &bench->tensors[job->input_count + i];
        stoker_tensor *host = &job->outputs[i];
        memcpy(host->shape, result->shape, sizeof host->shape);
        if (bench->on_gpu)
            CLI_TRY(cli_check(stoker_gpu_copy(job->model, host->data, result->data, tensor_bytes(host))));
    }
    return EXIT_SUCCESS;
}

static int run_once(const Bench *bench, double *milliseconds) {
    const Job *job = &bench->job;
    const double start = now_ms();
    const stoker_status status = stoker_session_run(job->session, bench->tensors, job->input_count,
                                                    bench->tensors + job->input_count, job->output_count);
    *milliseconds = now_ms() - start;
    return cli_check(status);
}

static int by_time(const void *a, const void *b) {
    const double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

// Leaves the times sorted.
static int measure(Bench *bench) {
    double latest;
    const double end = now_ms() + WARM_UP_MS;
    do CLI_TRY(run_once(bench, &latest));
    while (now_ms() < end);
    if (!bench->runs) bench->runs = (int)fmin(fmax(TIMING_MS / latest, LEAST_RUNS), MAX_RUNS);
    bench->times = cli_need(calloc((size_t)bench->runs, sizeof *bench->times));
    for (int i = 0; i < bench->runs; i++) CLI_TRY(run_once(bench, &bench->times[i]));
    qsort(bench->times, (size_t)bench->runs, sizeof *bench->times, by_time);
    return EXIT_SUCCESS;
}

static int take_profile(Bench *bench) {
    const Job *job = &bench->job;
    const char *trace_path = job->report_paths[0];
    if (!bench->profiled && !trace_path) return EXIT_SUCCESS;
    char *text;
    CLI_TRY(cli_check(stoker_session_profile(job->session, bench->tensors, job->input_count,
                                             bench->tensors + job->input_count, job->output_count, &text)));
    bench->profile = cli_need(json_loads(text, 0, nullptr));
    free(text);
    return trace_path ? cli_write_json(trace_path, profile_as_trace(bench->profile)) : EXIT_SUCCESS;
}

static int report(const Bench *bench, double build_ms) {
    stoker_stats stats = {sizeof stats};
    CLI_TRY(cli_check(stoker_session_stats(bench->job.session, &stats)));
    const char *device = stoker_model_device(bench->job.model, nullptr), *io = bench->on_gpu ? "device" : "host";
    const int runs = bench->runs;
    const double median = (bench->times[(runs - 1) / 2] + bench->times[runs / 2]) / 2, least = bench->times[0];
    const double p99 = bench->times[runs - 1 - (runs / 100)];
    if (bench->json) {
        cli_print_json(json_pack("{ss ss si sf sf sf sf sI sI sI sI sO*}", "device", device, "io", io, "runs", runs,
                                 "median_ms", median, "p99_ms", p99, "min_ms", least, "build_ms", build_ms, "kernels",
                                 (json_int_t)stats.kernels, "arena_bytes", (json_int_t)stats.arena_bytes, "live_bytes",
                                 (json_int_t)stats.live_bytes, "weight_bytes", (json_int_t)stats.weight_bytes,
                                 "profile", bench->profile));
        return EXIT_SUCCESS;
    }
    if (bench->profile) profile_print(bench->profile);
    printf("median   %.3f ms\np99      %.3f ms\nfastest  %.3f ms\n", median, p99, least);
    printf("runs     %d on %s, with inputs and outputs on the %s\n", runs, device, io);
    printf("kernels  %zu\nbuild    %.2f s\n", stats.kernels, build_ms / 1e3);
    printf("memory   %.1f MB of weights, %.1f MB of arena\n", (double)stats.weight_bytes / 1e6,
           (double)stats.arena_bytes / 1e6);
    return EXIT_SUCCESS;
}

static int run(Bench *bench) {
    Job *job = &bench->job;
    const double start = now_ms();
    CLI_TRY(job_load(job));
    CLI_TRY(prepare(job));
    const double build_ms = now_ms() - start;
    bench->on_gpu &= strcmp(stoker_model_device(job->model, nullptr), "cpu") != 0;
    CLI_TRY(place_tensors(bench));
    CLI_TRY(measure(bench));
    CLI_TRY(fetch_outputs(bench));
    CLI_TRY(take_profile(bench));
    CLI_TRY(job_save(job));
    return report(bench, build_ms);
}

int bench_command(int argc, char **argv) {
    Bench bench = {.on_gpu = true};
    Job *job = &bench.job;
    const CliOption options[] = {
        {"io", "PLACE", "where inputs and outputs are: device (the default), or host to time the copies too", take_io,
         &bench.on_gpu},
        {"runs", "N", "how many runs to time, up to 10000000; by default, a second's worth", take_runs, &bench.runs},
        {"json", nullptr, "print the figures as a JSON object", nullptr, &bench.json},
        {"profile", nullptr, "time each kernel too, and compare it with the card's limits", nullptr, &bench.profiled},
        {"trace", "FILE.json", "do --profile, and write it as a Chrome trace", cli_take_text,
         (void *)job->report_paths},
        job_input_option(job),
        job_output_option(job),
        {},
    };
    const CliSyntax syntax = {
        .synopsis = "bench MODEL [OPTION]...",
        .description =
            "Times a run and its wait, after a warm-up. Inputs that are not given are made up: reals from 0\n"
            "to 1 and integers of 0, with a free first axis of length 1 unless --dim says otherwise.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
        .loads_model = true,
    };
    cli_parse(argc, argv, &syntax, &job->arguments);
    const int status = run(&bench);
    for (size_t i = 0; bench.tensors && i < job->input_count + job->output_count; i++)
        if (bench.tensors[i].memory == STOKER_GPU) stoker_gpu_free(job->model, bench.tensors[i].data);
    free(bench.tensors);
    free(bench.times);
    json_decref(bench.profile);
    job_free(job);
    return status;
}
