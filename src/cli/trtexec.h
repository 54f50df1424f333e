// stoker trtexec: the flags, files and summary of TensorRT's trtexec, for scripts that were written for it. Each call
// gives an exit status.
#pragma once

#include "timing.h"

// One item of a list such as `a:1x3,'b:0':2`. A name may have one * for any text.
typedef struct {
    char *name, *value;
    int rank; // these two if the value is a shape
    int64_t shape[STOKER_MAX_RANK];
} Spec;

typedef struct {
    Spec *at;
    size_t count;
} Specs;

typedef enum { MIN_SHAPES, OPT_SHAPES, MAX_SHAPES, RUN_SHAPES, INPUT_FILES, SPEC_LISTS } SpecList;
// The places of the reports in Job.report_paths. The engine is the job's output.
enum { EXPORT_OUTPUT, EXPORT_TIMES, EXPORT_PROFILE };
enum { MAX_PERCENTILES = 32 };

typedef struct {
    double at[MAX_PERCENTILES];
    size_t count;
} Percentiles;

typedef struct {
    Job job;
    Timing timing;
    char *model_path;
    bool from_engine, skip_inference, dump_output, dump_profile, verbose;
    char device[sizeof "cuda:9999"];
    Specs specs[SPEC_LISTS];
    stoker_dim *dims; // the ranges that those give, and their names
    Percentiles percentiles;
} Trtexec;

// trtexec_flags.c

// After --help it prints and ends the process.
void trtexec_answer_help(int argc, char **argv);
// Reads the command line into a zeroed struct, and names each flag that has no effect.
int trtexec_parse(Trtexec *t, int argc, char **argv);

// trtexec_inputs.c

// The take() of a CliOption whose target is a Specs.
bool specs_take_files(const char *text, void *target);
bool specs_take_shapes(const char *text, void *target);
void specs_free(Specs *specs);
// Loads the model with the shapes' ranges, describes all of the job's inputs, and reads those that have files.
int trtexec_load(Trtexec *t);

// trtexec_reports.c

// A line of trtexec's log, on standard output.
[[gnu::format(printf, 1, 2)]] void trtexec_say(const char *format, ...);
// All that is printed and written after the timed runs.
int trtexec_report(const Trtexec *t);
