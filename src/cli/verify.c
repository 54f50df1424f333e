// stoker verify: a device's outputs against the CPU executor's, and the node at which they part.
#include <string.h>

#include "job.h"

typedef struct {
    Job job;
    bool json;
    double tolerance; // negative for the precision's own
    char *report;
} Verify;

// The report has null for an infinite error.
static void add_output(CliTable *table, const json_t *output) {
    const json_t *shape = json_object_get(output, "shape"), *expected = json_object_get(output, "cpu_shape");
    const json_int_t non_finite = json_integer_value(json_object_get(output, "non_finite"));
    cli_table_add(table, "%s", cli_json_string(output, "name"));
    cli_table_add(table, "%s", cli_json_string(output, "type"));
    cli_table_add_shape(table, shape);
    cli_table_add(table, "%.1e", cli_json_error(output, "error"));
    const char *verdict = json_is_true(json_object_get(output, "passed")) ? "ok" : "departs";
    if (!json_equal(shape, expected)) {
        char *text = cli_need(json_dumps(expected, 0));
        cli_table_add(table, "%s: the CPU's shape is %s", verdict, text);
        free(text);
    } else if (json_is_null(json_object_get(output, "error"))) {
        cli_table_add(table, "%s: a NaN or an infinity differs, or the CPU has only zeros", verdict);
    } else if (non_finite) {
        cli_table_add(table, "%s, with %" JSON_INTEGER_FORMAT " NaN or infinite in both", verdict, non_finite);
    } else {
        cli_table_add(table, "%s", verdict);
    }
}

static void print_outputs(const json_t *report) {
    CliTable table = {.layout = "lllrl"};
    cli_table_add_all(&table, (const char *const[]){"output", "type", "shape", "error", "verdict", nullptr});
    const json_t *outputs = json_object_get(report, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++) add_output(&table, json_array_get(outputs, i));
    cli_table_print(&table);
    printf("\n%s on %s with precision %s%s and a tolerance of %g\n",
           json_is_true(json_object_get(report, "passed")) ? "passed" : "failed", cli_json_string(report, "device"),
           cli_json_string(report, "precision"),
           json_is_true(json_object_get(report, "widened")) ? ", redone in the file's types," : "",
           cli_json_error(report, "tolerance"));
}

static int name_departure(const json_t *departure) {
    const json_t *nodes = json_object_get(departure, "nodes");
    const size_t count = json_array_size(nodes);
    if (!count) return cli_fail("the outputs depart from the CPU's");
    char *names = nullptr;
    size_t length;
    FILE *stream = cli_need(open_memstream(&names, &length));
    for (size_t i = 0; i < count; i++)
        (void)fprintf(stream, "%s'%s' (%s)", i ? ", " : "", cli_json_string(json_array_get(nodes, i), "name"),
                      cli_json_string(json_array_get(nodes, i), "operator"));
    (void)fclose(stream);
    const char *value = cli_json_string(departure, "value");
    const double error = cli_json_error(departure, "error"), before = cli_json_error(departure, "input_error");
    const int status =
        count == 1 ? cli_fail("the first node to depart is %s: '%s' has an error of %.1e, from inputs within %.1e",
                              (char *)cli_need(names), value, error, before)
                   : cli_fail("'%s' is the first to depart, with an error of %.1e from inputs within %.1e, but only "
                              "while these nodes are fused: %s",
                              value, error, before, (char *)cli_need(names));
    free(names);
    return status;
}

static stoker_status attempt(Job *job, void *context) {
    Verify *verify = context;
    return stoker_model_verify(job->model, job->inputs, job->input_count, verify->tolerance, &verify->report);
}

static int run(Verify *verify) {
    Job *job = &verify->job;
    CLI_TRY(job_load(job));
    CLI_TRY(job_describe_missing_inputs(job));
    CLI_TRY(job_prepare(job));
    CLI_TRY(job_try_inputs(job, attempt, verify));
    json_t *report = cli_need(json_loads(verify->report, 0, nullptr));
    if (strcmp(cli_json_string(report, "device"), "cpu") == 0)
        cli_note("the CPU executor is compared only with itself");
    if (verify->json)
        cli_print_json(json_incref(report));
    else
        print_outputs(report);
    (void)fflush(stdout); // so that the verdict comes last; main() notices a failure
    const int status = json_is_true(json_object_get(report, "passed"))
                           ? EXIT_SUCCESS
                           : name_departure(json_object_get(report, "departure"));
    json_decref(report);
    return status;
}

int verify_command(int argc, char **argv) {
    Verify verify = {.tolerance = -1};
    Job *job = &verify.job;
    const CliOption options[] = {
        {"tolerance", "E",
         "the greatest error, 0 or more; by default 1e-4 (exact), 5e-3 (default), 1e-2 (fp16) or 5e-2 (int8)",
         cli_take_amount, &verify.tolerance},
        {"seed", "N", "a number from 1 that gives other made-up inputs", cli_take_count, &job->seed},
        {"json", nullptr, "print the report as a JSON object", nullptr, &verify.json},
        job_input_option(job),
        {},
    };
    const CliSyntax syntax = {
        .synopsis = "verify MODEL [OPTION]...",
        .description = "Runs a model on the chosen device and precision, and compares each output with the CPU\n"
                       "executor's by its relative L2 error. If one is beyond the tolerance, it names the first node\n"
                       "that departs, and the status is 1. Inputs that are not given are made up, as for bench.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
        .loads_model = true,
    };
    cli_parse(argc, argv, &syntax, &job->arguments);
    const int status = run(&verify);
    free(verify.report);
    job_free(job);
    return status;
}
