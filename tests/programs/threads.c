// threads MODEL DEVICE: four sessions on four threads must give the bytes of one session alone. It prints how many
// do. The model has one float32 input with a free first axis, and
// one output.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stoker.h>

enum { THREADS = 4, TURNS = 12 };

typedef struct {
    stoker_model *model;
    int number;
    stoker_tensor results[TURNS];
    stoker_status status;
} Job;

static stoker_status run(stoker_session *session, const stoker_port *port, int seed, stoker_tensor *output) {
    stoker_tensor input = {port->name, STOKER_FLOAT32, port->rank, {1 + (seed % 3)}};
    size_t count = (size_t)input.shape[0];
    for (int axis = 1; axis < port->rank; axis++) {
        input.shape[axis] = port->shape[axis];
        count *= (size_t)port->shape[axis];
    }
    input.bytes = count * sizeof(float);
    float *values = input.data = malloc(input.bytes);
    for (size_t i = 0; values && i < count; i++) values[i] = (float)(((i * 31) + (size_t)seed) % 97) / 97;
    stoker_status status = stoker_session_prepare(session, &input, 1, output, 1);
    if (!status) output->data = malloc(output->bytes);
    if (!status) status = stoker_session_run(session, &input, 1, output, 1);
    free(values);
    return status;
}

static void *work(void *context) {
    Job *job = context;
    stoker_session *session = nullptr;
    job->status = stoker_session_create(job->model, &session);
    for (int turn = 0; turn < TURNS && !job->status; turn++)
        job->status = run(session, stoker_model_inputs(job->model, nullptr), job->number + turn, &job->results[turn]);
    if (job->status) (void)fprintf(stderr, "%s\n", stoker_last_error());
    stoker_session_destroy(session);
    return nullptr;
}

static bool agrees(const Job *job) {
    Job alone = {job->model, job->number};
    work(&alone);
    bool same = !job->status && !alone.status;
    for (int turn = 0; turn < TURNS; turn++) {
        const stoker_tensor *found = &job->results[turn], *wanted = &alone.results[turn];
        same = same && found->data && wanted->data && memcmp(found->data, wanted->data, wanted->bytes) == 0;
        free(found->data);
        free(wanted->data);
    }
    return same;
}

int main(int argc, char **argv) {
    stoker_model *model;
    if (argc != 3 ||
        stoker_model_load(argv[1], &(stoker_options){sizeof(stoker_options), argv[2], .threads = 3}, &model))
        return 2;
    static Job jobs[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (Job){model, i};
        if (pthread_create(&threads[i], nullptr, work, &jobs[i])) return 2;
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], nullptr);
    int agreeing = 0;
    for (int i = 0; i < THREADS; i++) agreeing += agrees(&jobs[i]);
    stoker_model_destroy(model);
    printf("%d\n", agreeing);
    return agreeing == THREADS ? EXIT_SUCCESS : EXIT_FAILURE;
}
