// stoker run: one run of a model, from .npy files to an .npz file.
#include <unistd.h>

#include "job.h"

static void print_outputs(const Job *job) {
    CliTable table = {.layout = "lll"};
    cli_table_add(&table, "output");
    cli_table_add(&table, "type");
    cli_table_add(&table, "shape");
    for (const stoker_tensor *output = job->outputs; output < job->outputs + job->output_count; output++) {
        json_t *shape = cli_need(json_array());
        for (int i = 0; i < output->rank; i++) json_array_append_new(shape, cli_need(json_integer(output->shape[i])));
        cli_table_add(&table, "%s", output->name);
        cli_table_add(&table, "%s", stoker_type_name(output->type));
        cli_table_add_shape(&table, shape);
        json_decref(shape);
    }
    cli_table_print(&table);
}

static int run(Job *job) {
    if (!job->output_path) return cli_misuse("--output FILE.npz is missing; see `stoker run --help`");
    CLI_TRY(job_load(job));
    CLI_TRY(job_prepare(job));
    CLI_TRY(
        cli_check(stoker_session_run(job->session, job->inputs, job->input_count, job->outputs, job->output_count)));
    CLI_TRY(job_save(job));
    if (isatty(STDOUT_FILENO)) print_outputs(job);
    return EXIT_SUCCESS;
}

int run_command(int argc, char **argv) {
    Job job = {};
    const CliOption options[] = {job_input_option(&job), job_output_option(&job), {}};
    const CliSyntax syntax = {
        .synopsis = "run MODEL --input NAME=FILE.npy... --output FILE.npz [OPTION]...",
        .description = "Runs a model once. Each input must have the type that the model declares. If anything fails,\n"
                       "an existing output file is left as it was.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
        .loads_model = true,
    };
    cli_parse(argc, argv, &syntax, &job.arguments);
    const int status = run(&job);
    job_free(&job);
    return status;
}
