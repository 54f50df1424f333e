// The time from stoker_model_load() to a first result on the GPU, in a new process whose CUDA context is already made.
//
//     build/programs/first_result MODEL [fp16]
//
// Free dimensions are 1. The inputs are zeros, and all tensors are in host memory.
#include <dlfcn.h>
#include <string.h>

#include "program.h"

// Through the driver itself, as another library in the process would, so that nothing of Stoker's is warm.
static void make_context(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    need(driver, "there is no NVIDIA driver");
    int (*start)(unsigned) = dlsym(driver, "cuInit");
    int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
    void *context;
    need(start && retain && start(0) == 0 && retain(&context, 0) == 0, "no GPU can be used");
}

int main(int argc, char **argv) {
    need(argc == 2 || (argc == 3 && strcmp(argv[2], "fp16") == 0), "usage: first_result MODEL [fp16]");
    make_context();

    const double start = now_ms();
    const stoker_options options = {sizeof options, "cuda",
                                    argc == 3 ? STOKER_PRECISION_FP16 : STOKER_PRECISION_DEFAULT};
    stoker_model *model;
    check(stoker_model_load(argv[1], &options, &model));
    const double loaded = now_ms();

    size_t input_count, output_count;
    const stoker_port *ports = stoker_model_inputs(model, &input_count);
    (void)stoker_model_outputs(model, &output_count);
    need(input_count + output_count <= MAX_PORTS, "the model has too many inputs and outputs");
    stoker_tensor inputs[MAX_PORTS] = {}, *outputs = inputs + input_count;
    for (size_t i = 0; i < input_count; i++) inputs[i] = describe(&ports[i]);
    stoker_session *session;
    check(stoker_session_create(model, &session));
    check(stoker_session_prepare(session, inputs, input_count, outputs, output_count));
    const double prepared = now_ms();

    for (size_t i = 0; i < input_count + output_count; i++) give_memory(&inputs[i]);
    check(stoker_session_run(session, inputs, input_count, outputs, output_count));
    const double finished = now_ms();
    printf("{\"load_ms\": %.1f, \"prepare_ms\": %.1f, \"run_ms\": %.1f, \"first_result_ms\": %.1f}\n", loaded - start,
           prepared - loaded, finished - prepared, finished - start);

    for (size_t i = 0; i < input_count + output_count; i++) free(inputs[i].data);
    stoker_session_destroy(session);
    stoker_model_destroy(model);
    return EXIT_SUCCESS;
}
