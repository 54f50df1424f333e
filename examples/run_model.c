// Runs a model that has one float32 input and one float32 output on a row of numbers: run_model MODEL NUMBER...
#include <stdio.h>
#include <stdlib.h>

#include <stoker.h>

static stoker_status run(stoker_session *session, const stoker_tensor *input) {
    stoker_tensor output;
    stoker_status status = stoker_session_prepare(session, input, 1, &output, 1);
    if (status) return status;

    float *results = output.data = malloc(output.bytes);
    status = stoker_session_run(session, input, 1, &output, 1);
    for (size_t i = 0; !status && i < output.bytes / sizeof *results; i++) printf("%g\n", results[i]);
    free(results);
    return status;
}

int main(int argc, char **argv) {
    float row[64];
    const int count = argc - 2;
    if (count < 1 || count > 64) return 2;
    for (int i = 0; i < count; i++) row[i] = strtof(argv[i + 2], NULL);

    stoker_model *model = NULL;
    stoker_session *session = NULL;
    stoker_status status = stoker_model_load(argv[1], NULL, &model);
    if (!status) status = stoker_session_create(model, &session);
    if (!status) {
        const stoker_tensor input = {.name = stoker_model_inputs(model, NULL)->name,
                                     .type = STOKER_FLOAT32,
                                     .rank = 2,
                                     .shape = {1, count},
                                     .data = row,
                                     .bytes = sizeof row};
        status = run(session, &input);
    }
    if (status) (void)fprintf(stderr, "%s\n", stoker_last_error());
    stoker_session_destroy(session);
    stoker_model_destroy(model);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
