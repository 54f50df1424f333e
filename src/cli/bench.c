// stoker bench: the wall time of a run and its wait, as a program that uses the library would see it.
#include <string.h>

#include "profile.h"
#include "timing.h"

// The warm-up lets a GPU's clocks rise.
enum { WARM_UP_MS = 300, TIMING_MS = 1000, LEAST_RUNS = 10 };

typedef struct {
    Job job;
    Timing timing;
    bool json, profiled, compared;
    int runs; // 0 to fill TIMING_MS
    json_t *profile, *figures, *rival;
} Bench;

static bool take_io(const char *text, void *target) {
    *(bool *)target = strcmp(text, "device") == 0;
    return *(bool *)target || strcmp(text, "host") == 0;
}

static bool take_rival(const char *text, void *target) { return *(bool *)target = strcmp(text, "tensorrt") == 0; }

static bool take_runs(const char *text, void *target) {
    return cli_take_count(text, target) && *(int *)target <= MAX_RUNS;
}

static int take_profile(Bench *bench) {
    const char *trace_path = bench->job.report_paths[0];
    if (bench->profiled || trace_path) CLI_TRY(timing_profile(&bench->timing, &bench->profile));
    return trace_path ? cli_write_json(trace_path, profile_as_trace(bench->profile)) : EXIT_SUCCESS;
}

static double wall_time(const Sample *sample) { return sample->wall; }

static int gather_figures(Bench *bench, double build_ms) {
    stoker_stats stats = {sizeof stats};
    CLI_TRY(cli_check(stoker_session_stats(bench->job.session, &stats)));
    const Timing *timing = &bench->timing;
    double *times = timing_sorted(timing, wall_time);
    bench->figures = cli_need(
        json_pack("{ss ss sI sf sf sf sf sI sI sI sI sO*}", "device", stoker_model_device(bench->job.model, nullptr),
                  "io", timing->on_gpu ? "device" : "host", "runs", (json_int_t)timing->runs, "median_ms",
                  sorted_median(times, timing->runs), "p99_ms", sorted_percentile(times, timing->runs, 99), "min_ms",
                  times[0], "build_ms", build_ms, "kernels", (json_int_t)stats.kernels, "arena_bytes",
                  (json_int_t)stats.arena_bytes, "live_bytes", (json_int_t)stats.live_bytes, "weight_bytes",
                  (json_int_t)stats.weight_bytes, "profile", bench->profile));
    free(times);
    return EXIT_SUCCESS;
}

// TensorRT does not tell its kernels or its weights, which are then 0.
static void print_figures(const json_t *figures) {
    const double kernels = cli_json_number(figures, "kernels");
    printf("median   %.3f ms\np99      %.3f ms\nfastest  %.3f ms\n", cli_json_number(figures, "median_ms"),
           cli_json_number(figures, "p99_ms"), cli_json_number(figures, "min_ms"));
    printf("runs     %.0f on %s, with inputs and outputs on the %s\n", cli_json_number(figures, "runs"),
           cli_json_string(figures, "device"), cli_json_string(figures, "io"));
    if (kernels > 0) printf("kernels  %.0f\n", kernels);
    printf("build    %.2f s\nmemory   ", cli_json_number(figures, "build_ms") / 1e3);
    if (kernels > 0) printf("%.1f MB of weights, ", cli_json_number(figures, "weight_bytes") / 1e6);
    printf("%.1f MB of arena\n", cli_json_number(figures, "arena_bytes") / 1e6);
}

static void print_side_by_side(const json_t *own, const json_t *other) {
    static const struct {
        const char *title, *key;
        double unit;
        int decimals;
    } rows[] = {{"median, ms", "median_ms", 1, 3}, {"p99, ms", "p99_ms", 1, 3},
                {"fastest, ms", "min_ms", 1, 3},   {"runs", "runs", 1, 0},
                {"build, s", "build_ms", 1e3, 2},  {"arena, MB", "arena_bytes", 1e6, 1}};
    CliTable table = {.layout = "lrr"};
    cli_table_add_all(&table, (const char *[]){"", "stoker", "tensorrt", nullptr});
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        cli_table_add(&table, "%s", rows[i].title);
        cli_table_add(&table, "%.*f", rows[i].decimals, cli_json_number(own, rows[i].key) / rows[i].unit);
        cli_table_add(&table, "%.*f", rows[i].decimals, cli_json_number(other, rows[i].key) / rows[i].unit);
    }
    cli_table_print(&table);
    printf("Both ran on %s, with inputs and outputs on the %s.\n", cli_json_string(own, "device"),
           cli_json_string(own, "io"));
}

static int measure(Bench *bench) {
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
    return gather_figures(bench, build_ms);
}

static void bench_free(Bench *bench) {
    timing_free(&bench->timing);
    json_decref(bench->profile);
    json_decref(bench->figures);
    json_decref(bench->rival);
    job_free(&bench->job);
}

// The same inputs, shapes and loop, with TensorRT. Its GPU memory is free again before Stoker's turn.
static int measure_rival(const Bench *bench, json_t **figures) {
    Bench rival = {.timing = bench->timing, .runs = bench->runs};
    Job *job = rival.timing.job = &rival.job;
    job->arguments = bench->job.arguments; // which still points into the original
    job->arguments.model.executor = "tensorrt";
    job->arguments.model.plugin_count = 0;
    for (size_t i = 0; i < bench->job.input_options.count; i++)
        (void)cli_take_another(bench->job.input_options.at[i], &job->input_options);
    const int status = measure(&rival);
    *figures = json_incref(rival.figures);
    bench_free(&rival);
    return status;
}

static int run(Bench *bench) {
    stoker_options *options = &bench->job.arguments.model;
    if (bench->compared) {
        if (options->executor && strcmp(options->executor, "tensorrt") == 0)
            return cli_misuse("--against tensorrt and --executor tensorrt exclude each other");
        options->executor = "stoker"; // or a plan would be compared with itself
        CLI_TRY(measure_rival(bench, &bench->rival));
    }
    CLI_TRY(measure(bench));
    if (bench->json) {
        if (bench->rival) json_object_set(bench->figures, "tensorrt", bench->rival);
        cli_print_json(json_incref(bench->figures));
        return EXIT_SUCCESS;
    }
    if (bench->profile) profile_print(bench->profile);
    if (bench->rival)
        print_side_by_side(bench->figures, bench->rival);
    else
        print_figures(bench->figures);
    return EXIT_SUCCESS;
}

int bench_command(int argc, char **argv) {
    Bench bench = {.timing = {&bench.job, .on_gpu = true, .warm_up_ms = WARM_UP_MS}};
    Job *job = &bench.job;
    const CliOption options[] = {
        {"io", "PLACE", "where inputs and outputs are: device (the default), or host to time the copies too", take_io,
         &bench.timing.on_gpu},
        {"runs", "N", "how many runs to time, up to 10000000; by default, a second's worth", take_runs, &bench.runs},
        {"against", "NAME", "tensorrt: time TensorRT on the same inputs too, and print both", take_rival,
         &bench.compared},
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
    bench_free(&bench);
    return status;
}
