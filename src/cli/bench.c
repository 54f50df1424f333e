// stoker bench: the wall time of a run and its wait, as a program that uses the library would see it.
#include <string.h>

#include "profile.h"
#include "timing.h"

// The warm-up lets a GPU's clocks rise.
enum { WARM_UP_MS = 300, TIMING_MS = 1000, LEAST_RUNS = 10 };

typedef struct {
    Job job;
    Timing timing;
    bool json, profiled;
    int runs; // 0 to fill TIMING_MS
    json_t *profile;
} Bench;

static bool take_io(const char *text, void *target) {
    *(bool *)target = strcmp(text, "device") == 0;
    return *(bool *)target || strcmp(text, "host") == 0;
}

static bool take_runs(const char *text, void *target) {
    return cli_take_count(text, target) && *(int *)target <= MAX_RUNS;
}

static int take_profile(Bench *bench) {
    const char *trace_path = bench->job.report_paths[0];
    if (bench->profiled || trace_path) CLI_TRY(timing_profile(&bench->timing, &bench->profile));
    return trace_path ? cli_write_json(trace_path, profile_as_trace(bench->profile)) : EXIT_SUCCESS;
}

static double wall_time(const Sample *sample) { return sample->wall; }

static int report(const Bench *bench, double build_ms) {
    stoker_stats stats = {sizeof stats};
    CLI_TRY(cli_check(stoker_session_stats(bench->job.session, &stats)));
    const Timing *timing = &bench->timing;
    const char *device = stoker_model_device(bench->job.model, nullptr), *io = timing->on_gpu ? "device" : "host";
    const int runs = (int)timing->runs;
    double *times = timing_sorted(timing, wall_time);
    const double median = sorted_median(times, timing->runs), p99 = sorted_percentile(times, timing->runs, 99);
    const double least = times[0];
    free(times);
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
    const double start = cli_now_ms();
    CLI_TRY(job_load(job));
    CLI_TRY(job_describe_missing_inputs(job));
    CLI_TRY(job_prepare(job));
    const double build_ms = cli_now_ms() - start;
    bench->timing.least_runs = bench->runs ? bench->runs : LEAST_RUNS;
    bench->timing.least_ms = bench->runs ? 0 : TIMING_MS;
    CLI_TRY(timing_run(&bench->timing));
    CLI_TRY(take_profile(bench));
    CLI_TRY(job_save(job));
    return report(bench, build_ms);
}

int bench_command(int argc, char **argv) {
    Bench bench = {.timing = {&bench.job, .on_gpu = true, .warm_up_ms = WARM_UP_MS}};
    Job *job = &bench.job;
    const CliOption options[] = {
        {"io", "PLACE", "where inputs and outputs are: device (the default), or host to time the copies too", take_io,
         &bench.timing.on_gpu},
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
            "to 1, indices within their tables and masks of mostly 1, with a free first axis of length 1\n"
            "unless --dim says otherwise.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
        .loads_model = true,
    };
    cli_parse(argc, argv, &syntax, &job->arguments);
    const int status = run(&bench);
    timing_free(&bench.timing);
    json_decref(bench.profile);
    job_free(job);
    return status;
}
