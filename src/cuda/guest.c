#include "cuda/guest.h"

#include <pthread.h>
#include <string.h>

struct Visits {
    const Plan *plan;
    Guest *guest;
    Held *held;      // the graph, and a stream of its own to capture on, so that a failure spoils no other
    void **seen;     // the addresses of the latest run: its inputs, then its outputs
    size_t repeats;  // of those, in a row
    size_t patience; // the repeats before a capture; 0 for never
};

// A capture has it alone, and is put off to a later run if it cannot.
static pthread_rwlock_t quiet = PTHREAD_RWLOCK_INITIALIZER;

void cuda_captures_suspend(void) { (void)pthread_rwlock_rdlock(&quiet); }
void cuda_captures_resume(void) { (void)pthread_rwlock_unlock(&quiet); }

Status visits_create(Pool *pool, Card *card, const Plan *plan, Guest *guest, Visits **visits) {
    Visits *made = *visits = NEW(pool, Visits);
    *made = (Visits){plan, guest, card_hold(pool, card),
                     NEW_ARRAY(pool, void *, plan->inputs.count + plan->outputs.count), .patience = graphs_are_on()};
    return CU(cuStreamCreate, &made->held->stream, CU_STREAM_NON_BLOCKING);
}

// Gives whether they differ from those that were seen.
static bool note_addresses(void **seen, void *const *addresses, size_t count) {
    const bool moved = memcmp((const void *)seen, (const void *)addresses, count * sizeof *seen) != 0;
    memcpy((void *)seen, (const void *)addresses, count * sizeof *seen);
    return moved;
}

// Each graph that is dropped doubles the wait for the next, so a caller whose addresses keep changing pays for few.
static void drop_graph(Visits *visits) {
    visits->repeats = 0;
    if (!visits->held->instance) return;
    (void)driver.cuGraphExecDestroy(visits->held->instance);
    visits->held->instance = nullptr;
    visits->patience *= 2;
}

// In the strict mode an allocation or a wait fails the capture. In the relaxed one it would be left out of the graph.
static Status capture(const Visits *visits, const Places *places) {
    Held *held = visits->held;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    TRY(CU(cuStreamBeginCapture, held->stream, mode));
    (void)driver.cuThreadExchangeStreamCaptureMode(&mode);
    Status status = visits->guest->run(visits->guest, places->inputs, places->outputs, held->stream);
    (void)driver.cuThreadExchangeStreamCaptureMode(&mode);
    CUgraph graph = nullptr;
    const CUresult ended = driver.cuStreamEndCapture(held->stream, &graph);
    if (!status) status = driver_status("cuStreamEndCapture", ended);
    if (!status) status = CU(cuGraphInstantiate, &held->instance, graph, 0);
    if (graph) (void)driver.cuGraphDestroy(graph);
    return status;
}

static void try_capture(Visits *visits, const Places *places) {
    if (pthread_rwlock_trywrlock(&quiet) != 0) return;
    const Status status = capture(visits, places);
    (void)pthread_rwlock_unlock(&quiet);
    if (!status) return;
    visits->patience = 0;
    device_log(&visits->held->card->device, STOKER_LOG_INFO, "the plan runs without a CUDA graph: %s",
               stoker_last_error());
}

Status visits_run(Visits *visits, const Places *places, CUstream stream) {
    Guest *guest = visits->guest;
    Held *held = visits->held;
    const size_t inputs = visits->plan->inputs.count, outputs = visits->plan->outputs.count;
    guest->changed |= note_addresses(visits->seen, places->inputs, inputs);
    guest->changed |= note_addresses(visits->seen + inputs, places->outputs, outputs);
    if (guest->changed) drop_graph(visits);
    guest->changed = false;
    const bool due = guest->replayable && visits->patience && visits->repeats++ >= visits->patience;
    if (due && !held->instance) try_capture(visits, places);
    if (held->instance) return CU(cuGraphLaunch, held->instance, stream);
    TRY(guest->run(guest, places->inputs, places->outputs, stream));
    for (size_t i = 0; i < outputs; i++)
        TRY(copy_queue(stream, places->outputs[i], guest->apart[i].data, guest->apart[i].bytes));
    return STOKER_OK;
}
