// What a run costs over a bare launch of the same CUDA graph and its wait, in fp16: build/programs/overhead MODEL
//
// The kinds of run take turns, so that a drifting clock favours none. Free dimensions are 1.
#include <cuda.h>
#include <dlfcn.h>

#include "program.h"

// cuda.h renames some calls to their versioned symbols, so the name goes through its macros first.
#define QUOTED(symbol) #symbol
#define TEXT(call) QUOTED(call)
#define DRIVER(call, ...)                                                                                              \
    need(((typeof(call) *)dlsym(driver, TEXT(call)))(__VA_ARGS__) == CUDA_SUCCESS, #call " failed")

enum { BARE, ON_GPU, ON_HOST, KINDS };
enum { ROUNDS = 41, RUNS = 100 };

static void *driver;

typedef struct {
    stoker_session *sessions[KINDS];
    stoker_tensor tensors[KINDS][MAX_PORTS];
    size_t input_count, output_count;
    CUgraphExec bare;
} Bench;

static void run(Bench *bench, int kind) {
    stoker_tensor *tensors = bench->tensors[kind];
    check(stoker_session_run(bench->sessions[kind], tensors, bench->input_count, tensors + bench->input_count,
                             bench->output_count));
}

static void set_up(Bench *bench, stoker_model *model, int kind) {
    const stoker_port *ports = stoker_model_inputs(model, &bench->input_count);
    (void)stoker_model_outputs(model, &bench->output_count);
    const size_t inputs = bench->input_count, count = inputs + bench->output_count;
    need(count <= MAX_PORTS, "the model has too many inputs and outputs");
    stoker_tensor *tensors = bench->tensors[kind];
    for (size_t i = 0; i < inputs; i++) tensors[i] = describe(&ports[i]);
    check(stoker_session_create(model, &bench->sessions[kind]));
    check(stoker_session_prepare(bench->sessions[kind], tensors, inputs, tensors + inputs, bench->output_count));
    for (size_t i = 0; i < count; i++) {
        give_memory(&tensors[i]);
        if (kind == ON_HOST) continue;
        void *zeros = tensors[i].data;
        tensors[i].memory = STOKER_GPU;
        check(stoker_gpu_allocate(model, tensors[i].bytes, &tensors[i].data));
        check(stoker_gpu_copy(model, tensors[i].data, zeros, tensors[i].bytes));
        free(zeros);
    }
}

// A captured run holds the model's graph as its one node.
static void take_graph(Bench *bench) {
    CUstream stream = stoker_session_stream(bench->sessions[BARE]);
    CUgraph captured, child, copy;
    CUgraphNode node;
    DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    run(bench, BARE);
    DRIVER(cuStreamEndCapture, stream, &captured);
    DRIVER(cuGraphGetNodes, captured, &node, &(size_t){1});
    DRIVER(cuGraphChildGraphNodeGetGraph, node, &child);
    DRIVER(cuGraphClone, &copy, child);
    DRIVER(cuGraphInstantiate, &bench->bare, copy, 0);
}

static double time_us(Bench *bench, int kind) {
    CUresult (*launch)(CUgraphExec, CUstream) = dlsym(driver, TEXT(cuGraphLaunch));
    CUresult (*await)(CUstream) = dlsym(driver, TEXT(cuStreamSynchronize));
    CUstream stream = stoker_session_stream(bench->sessions[BARE]);
    const double start = now_ms();
    for (int i = 0; i < RUNS; i++) {
        if (kind == BARE)
            need(!launch(bench->bare, stream) && !await(stream), "the bare launch failed");
        else
            run(bench, kind);
    }
    return (now_ms() - start) * 1e3 / RUNS;
}

int main(int argc, char **argv) {
    need(argc == 2, "usage: overhead MODEL");
    stoker_model *model;
    check(stoker_model_load(argv[1], &(stoker_options){sizeof(stoker_options), "cuda", STOKER_PRECISION_FP16}, &model));
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUcontext context;
    DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
    DRIVER(cuCtxPushCurrent, context);
    static Bench bench;
    for (int kind = 0; kind < KINDS; kind++) set_up(&bench, model, kind);
    take_graph(&bench);

    double times[KINDS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int kind = 0; kind < KINDS; kind++) times[kind][round] = time_us(&bench, kind);
    printf("{\"bare_us\": %.1f, \"c_us\": %.1f, \"c_host_us\": %.1f}\n", median(times[BARE], ROUNDS),
           median(times[ON_GPU], ROUNDS), median(times[ON_HOST], ROUNDS));
    return EXIT_SUCCESS;
}
