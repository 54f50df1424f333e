// The course of `stoker trtexec`: load, build, save, time, report, between the two lines that scripts look for.
#include "trtexec.h"

static void announce(const char *verdict, int argc, char **argv) {
    cli_progress_clear();
    printf("&&&& %s TensorRT.trtexec [Stoker v%s] # stoker", verdict, stoker_version());
    for (int i = 0; i < argc; i++) printf(" %s", argv[i]);
    putchar('\n');
    (void)fflush(stdout); // it and the messages often go to one file; main() notices a failure
}

static int run(Trtexec *t) {
    Job *job = &t->job;
    const double start = cli_now_ms();
    CLI_TRY(trtexec_load(t));
    if (t->specs[MIN_SHAPES].count || t->specs[MAX_SHAPES].count) CLI_TRY(job_build_ranges(job));
    CLI_TRY(job_prepare(job));
    trtexec_say("Engine %s in %g sec.", t->from_engine ? "deserialized" : "built", (cli_now_ms() - start) / 1e3);
    if (job->output_path) CLI_TRY(cli_check(stoker_model_save(job->model, job->output_path)));
    if (t->skip_inference) return EXIT_SUCCESS;
    CLI_TRY(timing_run(&t->timing));
    return trtexec_report(t);
}

int trtexec_command(int argc, char **argv) {
    trtexec_answer_help(argc, argv);
    announce("RUNNING", argc, argv);
    Trtexec t = {};
    int status = trtexec_parse(&t, argc, argv);
    if (status == EXIT_SUCCESS) status = run(&t);
    timing_free(&t.timing);
    job_free(&t.job);
    for (int i = 0; i < SPEC_LISTS; i++) specs_free(&t.specs[i]);
    for (size_t i = 0; i < t.job.arguments.model.dim_count; i++) free((void *)t.dims[i].name);
    free(t.dims);
    free(t.model_path);
    announce(status == EXIT_SUCCESS ? "PASSED" : "FAILED", argc, argv);
    return status;
}
