#include "profile.h"

#include <math.h>

char *profile_list_nodes(const json_t *step, const char *field) {
    char *text = nullptr;
    size_t length;
    FILE *stream = cli_need(open_memstream(&text, &length));
    const json_t *nodes = json_object_get(step, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        (void)fprintf(stream, "%s%s", i ? ", " : "", cli_json_string(json_array_get(nodes, i), field));
    if (!json_array_size(nodes)) (void)fputs("(a copy)", stream);
    (void)fclose(stream);
    return cli_need(text);
}

static void add_limits(CliTable *table, const json_t *step) {
    const double memory = cli_json_number(step, "memory_limit_us"),
                 arithmetic = cli_json_number(step, "arithmetic_limit_us");
    const double time = cli_json_number(step, "time_us"), limit = fmax(memory, arithmetic);
    cli_table_add(table, "%.2f", cli_json_number(step, "added_us"));
    cli_table_add(table, "%.2f", memory);
    cli_table_add(table, "%.2f", arithmetic);
    if (time > 0)
        cli_table_add(table, "%.0f%%", 100 * limit / time);
    else
        cli_table_add(table, "-");
}

static void add_rates(CliTable *table, const json_t *step) {
    const double nanoseconds = fmax(1e3 * cli_json_number(step, "time_us"), 1);
    cli_table_add(table, "%.1f", cli_json_number(step, "bytes") / nanoseconds);
    cli_table_add(table, "%.1f", cli_json_number(step, "operations") / nanoseconds);
}

void profile_print(const json_t *profile) {
    static const char *const with_limits[] = {"step",          "time us",  "share",  "adds us", "memory us",
                                              "arithmetic us", "of limit", "kernel", "nodes",   nullptr};
    static const char *const with_rates[] = {"step", "time us", "share", "GB/s", "GFLOP/s", "kernel", "nodes", nullptr};
    const json_t *steps = json_object_get(profile, "steps"), *peaks = json_object_get(profile, "peaks");
    const bool limits = json_is_object(peaks);
    const double total = cli_json_number(profile, "total_us");
    CliTable table = {.layout = limits ? "rrrrrrrll" : "rrrrrll"};
    cli_table_add_all(&table, limits ? with_limits : with_rates);
    double sum = 0, memory = 0, arithmetic = 0;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        cli_table_add(&table, "%zu", i);
        cli_table_add(&table, "%.2f", cli_json_number(step, "time_us"));
        cli_table_add(&table, "%.1f%%", total > 0 ? 100 * cli_json_number(step, "added_us") / total : 0);
        (limits ? add_limits : add_rates)(&table, step);
        cli_table_add(&table, "%s", cli_json_string(step, "kernel"));
        char *names = profile_list_nodes(step, "name");
        cli_table_add(&table, "%s", names);
        free(names);
        sum += cli_json_number(step, "added_us");
        memory += cli_json_number(step, "memory_limit_us");
        arithmetic += cli_json_number(step, "arithmetic_limit_us");
    }
    cli_table_print(&table);
    printf("\nsteps    %.1f us in all", sum);
    if (limits)
        printf(", and %.1f us as one graph\nlimits   %.1f us of memory at %.0f GB/s; %.1f us of arithmetic at %.0f "
               "(fp16), %.0f (TF32) and %.0f (fp32) TFLOP/s",
               total, memory, cli_json_number(peaks, "memory_gb_s"), arithmetic, cli_json_number(peaks, "fp16_tflops"),
               cli_json_number(peaks, "tf32_tflops"), cli_json_number(peaks, "fp32_tflops"));
    printf("\n");
}

// A step starts when those that it waits for have ended. One that lengthens the run ends where the run then does.
static double start_of(const json_t *step, const double *ends, double run_so_far) {
    const json_t *after = json_object_get(step, "after");
    const bool lengthens = cli_json_number(step, "added_us") > 2 * cli_json_number(step, "error_us");
    double start = lengthens ? fmax(run_so_far - cli_json_number(step, "time_us"), 0) : 0;
    for (size_t i = 0; i < json_array_size(after); i++)
        start = fmax(start, ends[json_integer_value(json_array_get(after, i))]);
    return start;
}

json_t *profile_as_trace(const json_t *profile) {
    // Viewers count in whole nanoseconds, and drop an event that overlaps its neighbour by a rounding error.
    constexpr double TICK = 0.125;
    const json_t *steps = json_object_get(profile, "steps");
    const size_t count = json_array_size(steps);
    double *ends = cli_need(calloc((2 * count) + 1, sizeof *ends)), *lanes = ends + count, run_so_far = 0;
    json_t *events = cli_need(json_array());
    for (size_t i = 0; i < count; i++) {
        json_t *step = json_array_get(steps, i);
        run_so_far += cli_json_number(step, "added_us");
        const double exact = start_of(step, ends, run_so_far);
        ends[i] = exact + fmax(cli_json_number(step, "time_us"), 0);
        const double start = round(exact / TICK) * TICK, end = round(ends[i] / TICK) * TICK;
        size_t lane = 0;
        while (lanes[lane] > start) lane++;
        lanes[lane] = end;
        char *operators = profile_list_nodes(step, "operator");
        json_array_append_new(events, cli_need(json_pack("{ss ss ss sf sf si sI sO}", "name", operators, "cat",
                                                         "kernel", "ph", "X", "ts", start, "dur", end - start, "pid", 1,
                                                         "tid", (json_int_t)lane + 1, "args", step)));
        free(operators);
    }
    free(ends);
    return json_pack("{so ss}", "traceEvents", events, "displayTimeUnit", "ns");
}
