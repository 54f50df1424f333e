// trtexec's summary and its JSON files. Scripts depend on their words, keys and units.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "base/numbers.h"
#include "npy.h"
#include "profile.h"
#include "trtexec.h"

static void start_line(void) {
    const time_t now = time(nullptr);
    struct tm local;
    char stamp[32] = "";
    if (localtime_r(&now, &local)) (void)strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", &local);
    cli_progress_clear();
    printf("[%s] [I] ", stamp);
}

void trtexec_say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *line = cli_format_line(format, arguments);
    va_end(arguments);
    start_line();
    puts(line);
    (void)fflush(stdout); // so that it keeps its place among the messages; main() notices a failure
    free(line);
}

// The summary

static double latency_of(const Sample *sample) { return sample->copy_in + sample->compute + sample->copy_out; }
static double queueing_of(const Sample *sample) { return sample->queueing; }
static double copy_in_of(const Sample *sample) { return sample->copy_in; }
static double compute_of(const Sample *sample) { return sample->compute; }
static double copy_out_of(const Sample *sample) { return sample->copy_out; }

static double total_of(const Timing *timing, double (*figure)(const Sample *sample)) {
    double total = 0;
    for (size_t i = 0; i < timing->runs; i++) total += figure(&timing->samples[i]);
    return total;
}

static void print_spread(const Trtexec *t, const char *title, double (*figure)(const Sample *sample)) {
    const size_t runs = t->timing.runs;
    double *sorted = timing_sorted(&t->timing, figure);
    start_line();
    printf("%s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms", title, sorted[0], sorted[runs - 1],
           total_of(&t->timing, figure) / (double)runs, sorted_median(sorted, runs));
    for (const double *percent = t->percentiles.at; percent < t->percentiles.at + t->percentiles.count; percent++)
        printf(", percentile(%g%%) = %g ms", *percent, sorted_percentile(sorted, runs, *percent));
    putchar('\n');
    free(sorted);
}

static void print_summary(const Trtexec *t) {
    const Timing *timing = &t->timing;
    const Sample *last = &timing->samples[timing->runs - 1];
    const double seconds = (last->start + last->wall - timing->samples->start) / 1e3;
    trtexec_say("Warmup completed %zu queries over %g ms", timing->warm_up_runs, timing->warm_up_ms);
    trtexec_say("Timing trace has %zu queries over %g s", timing->runs, seconds);
    trtexec_say("=== Performance summary ===");
    trtexec_say("Throughput: %g qps", (double)timing->runs / seconds);
    print_spread(t, "Latency", latency_of);
    print_spread(t, "Enqueue Time", queueing_of);
    print_spread(t, "H2D Latency", copy_in_of);
    print_spread(t, "GPU Compute Time", compute_of);
    print_spread(t, "D2H Latency", copy_out_of);
    trtexec_say("Total Host Walltime: %g s", seconds);
    trtexec_say("Total GPU Compute Time: %g s", total_of(timing, compute_of) / 1e3);
}

static int written(FILE *file) { return !ferror(file) ? 0 : errno ? errno : EIO; }

// The GPU's clock gives only lengths, so a run's parts are laid end to end from its start.
static int write_times(const void *content, FILE *file) {
    const Timing *timing = content;
    for (const Sample *run = timing->samples; run < timing->samples + timing->runs; run++) {
        const double sent = run->start + run->copy_in, computed = sent + run->compute;
        (void)fprintf(file,
                      "%s{\"startEnqMs\": %.6f, \"endEnqMs\": %.6f, \"startH2dMs\": %.6f, \"endH2dMs\": %.6f, "
                      "\"startComputeMs\": %.6f, \"endComputeMs\": %.6f, \"startD2hMs\": %.6f, \"endD2hMs\": %.6f, "
                      "\"h2dMs\": %.6f, \"computeMs\": %.6f, \"d2hMs\": %.6f, \"latencyMs\": %.6f}",
                      run == timing->samples ? "[\n" : ",\n", run->start, run->start + run->queueing, run->start, sent,
                      sent, computed, computed, computed + run->copy_out, run->copy_in, run->compute, run->copy_out,
                      latency_of(run));
    }
    (void)fputs("\n]\n", file);
    return written(file);
}

// Outputs

// JSON has no NaN or infinity. These are the spellings that Python's reader takes.
static void print_real(FILE *file, double value, int digits) {
    if (isfinite(value))
        (void)fprintf(file, "%.*g", digits, value);
    else
        (void)fputs(isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity", file);
}

// With the digits that give each value back.
static void print_values(FILE *file, const stoker_tensor *tensor, const char *separator) {
    const stoker_type type = tensor->type;
    const size_t count = tensor_bytes(tensor) / stoker_type_size(type);
    const int digits = type_is_half(type) ? 5 : type == STOKER_FLOAT32 ? 9 : 17;
    for (size_t i = 0; i < count; i++) {
        if (i) (void)fputs(separator, file);
        if (type_is_real(type))
            print_real(file, element_real(type, tensor->data, (int64_t)i), digits);
        else
            (void)fprintf(file, "%.0Lf", element_exact(type, tensor->data, (int64_t)i));
    }
}

typedef struct {
    char at[STOKER_MAX_RANK * sizeof "x9223372036854775807"];
} ShapeText;

static ShapeText shape_text(const stoker_tensor *tensor) {
    ShapeText text = {};
    char *end = text.at;
    for (int i = 0; i < tensor->rank; i++) end += sprintf(end, "%s%" PRId64, i ? "x" : "", tensor->shape[i]);
    return text;
}

static int write_outputs(const void *content, FILE *file) {
    const Job *job = content;
    (void)fputs("[", file);
    for (size_t i = 0; i < job->output_count; i++) {
        json_t *name = cli_json_text(job->outputs[i].name);
        (void)fprintf(file, "%s\n{\"name\": ", i ? "," : "");
        (void)json_dumpf(name, file, JSON_ENCODE_ANY);
        json_decref(name);
        (void)fprintf(file, ", \"dimensions\": \"%s\", \"values\": [", shape_text(&job->outputs[i]).at);
        print_values(file, &job->outputs[i], ", ");
        (void)fputs("]}", file);
    }
    (void)fputs("\n]\n", file);
    return written(file);
}

static void dump_outputs(const Job *job) {
    trtexec_say("Output Tensors:");
    for (const stoker_tensor *output = job->outputs; output < job->outputs + job->output_count; output++) {
        trtexec_say("%s: (%s)", output->name, shape_text(output).at);
        start_line();
        print_values(stdout, output, " ");
        putchar('\n');
    }
}

// The profile

// A profile has one time for each kernel, so it is written as one iteration.
static json_t *profile_as_layers(const json_t *profile) {
    const json_t *steps = json_object_get(profile, "steps");
    double total = 0;
    for (size_t i = 0; i < json_array_size(steps); i++)
        total += fmax(cli_json_number(json_array_get(steps, i), "added_us"), 0) / 1e3;
    json_t *layers = cli_need(json_pack("[{si}]", "count", 1));
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const double time = fmax(cli_json_number(json_array_get(steps, i), "added_us"), 0) / 1e3;
        char *name = profile_list_nodes(json_array_get(steps, i), "name");
        json_array_append_new(layers,
                              cli_need(json_pack("{ss sf sf sf sf}", "name", name, "timeMs", time, "averageMs", time,
                                                 "medianMs", time, "percentage", total > 0 ? 100 * time / total : 0)));
        free(name);
    }
    return layers;
}

static int report_profile(const Trtexec *t) {
    const char *path = t->job.report_paths[EXPORT_PROFILE];
    if (!path && !t->dump_profile) return EXIT_SUCCESS;
    json_t *profile;
    CLI_TRY(timing_profile(&t->timing, &profile));
    if (t->dump_profile) profile_print(profile);
    const int status = path ? cli_write_json(path, profile_as_layers(profile)) : EXIT_SUCCESS;
    json_decref(profile);
    return status;
}

int trtexec_report(const Trtexec *t) {
    const char *const *paths = t->job.report_paths;
    print_summary(t);
    if (t->dump_output) dump_outputs(&t->job);
    if (paths[EXPORT_TIMES]) CLI_TRY(cli_write_file(paths[EXPORT_TIMES], write_times, &t->timing));
    if (paths[EXPORT_OUTPUT]) CLI_TRY(cli_write_file(paths[EXPORT_OUTPUT], write_outputs, &t->job));
    return report_profile(t);
}
