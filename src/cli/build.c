// stoker build: a model, with its kernels for this GPU, as an engine file.
#include "calibrate.h"

static int build(Job *job, const Calibration *calibration) {
    if (!job->output_path) return cli_misuse("-o FILE.stoker is missing; see `stoker build --help`");
    CLI_TRY(calibration->folders.count ? calibration_load(calibration, job) : job_load(job));
    CLI_TRY(job_describe_missing_inputs(job));
    CLI_TRY(cli_check(stoker_model_specialise(job->model, job->inputs, job->input_count)));
    CLI_TRY(job_build_ranges(job));
    const char *detail, *device = stoker_model_device(job->model, &detail);
    cli_note_device(&job->arguments, device, detail);
    return cli_check(stoker_model_save(job->model, job->output_path));
}

int build_command(int argc, char **argv) {
    Job job = {};
    Calibration calibration = {.preparation = preparation_default()};
    const CliOption options[] = {
        {"output", "FILE.stoker", "where to write the engine file", cli_take_text, (void *)&job.output_path, 'o'},
        job_input_option(&job),
        {"calibrate", "DIR",
         "for int8 and fp8: pictures or .npy files like the real inputs; NAME=DIR for each of several",
         cli_take_another, &calibration.folders},
        {"tolerance", "E", "for --calibrate: the relative error at which layers are left wide; by default 0.05",
         cli_take_amount, &calibration.tolerance},
        HEAD_OPTION(calibration.preparation),
        PREPARATION_OPTIONS(calibration.preparation),
        {},
    };
    const CliSyntax syntax = {
        .synopsis = "build MODEL -o FILE.stoker [OPTION]...",
        .description =
            "Compiles and tunes a model, and writes one file with its graph, weights and kernels. A free\n"
            "dimension is built at the length that --input or --dim gives it, and a first axis otherwise\n"
            "at 1. With a range for each, the file serves all of them. If anything fails, an existing\n"
            "file is left as it was. The options from --head to --resize prepare the pictures of --calibrate.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
        .loads_model = true,
    };
    cli_parse(argc, argv, &syntax, &job.arguments);
    const int status = build(&job, &calibration);
    free((void *)calibration.folders.at);
    job_free(&job);
    return status;
}
