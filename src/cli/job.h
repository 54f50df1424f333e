// What the commands that run tensors share: a session with its inputs and outputs in host memory. Each call gives an
// exit status.
#pragma once

#include "cli.h"

enum { JOB_REPORTS = 3 };

// Start with it zeroed.
typedef struct {
    CliArguments arguments; // the first operand is the model
    CliTexts input_options;
    const char *output_path;               // may be null
    const char *report_paths[JOB_REPORTS]; // further files that the command will write; null where there is none

    stoker_model *model;
    stoker_session *session;
    stoker_tensor *inputs, *outputs;
    size_t input_count, output_count;
    size_t given_count; // the inputs after so many are made up
    int seed;           // of those
} Job;

// The rows of --input and --output, for a command's table of options.
CliOption job_input_option(Job *job);
CliOption job_output_option(Job *job);

// Takes apart the NAME=PATH of the option `flag`. A model's only input needs no NAME=. Free `*input` with free().
int job_split_input(const stoker_model *model, const char *flag, const char *option, const char **input,
                    const char **file);

// Fails if `path` is one of the files that the command will write.
int job_check_not_output(const Job *job, const char *path);
// Loads the model and reads the inputs that were given. `inputs` has room for the others too.
int job_load(Job *job);
// Loads it again, after a change to the options.
int job_load_model(Job *job);
// Adds the inputs that were not given, with the shapes that the model's dimensions suggest and no data.
int job_describe_missing_inputs(Job *job);
// Builds for the whole of the dimensions' ranges, if each has one.
int job_build_ranges(const Job *job);
// Builds for the inputs, and makes room for the outputs.
int job_prepare(Job *job);
// Completes the made-up inputs and calls attempt(), which runs the model. If the model refuses them, it does so once
// more with made-up integers of 0.
int job_try_inputs(Job *job, stoker_status (*attempt)(Job *job, void *context), void *context);
// Writes the outputs, if --output was given.
int job_save(const Job *job);
void job_free(Job *job);
