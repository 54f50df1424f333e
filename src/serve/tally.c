#include "serve/tally.h"

#include <time.h>

#include "serve/repository.h"

// The upper bounds. One more bucket takes the rest.
static const double BUCKET_MS[BUCKETS - 1] = {0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 10000};
static const char *const STAGE_NAMES[STAGES] = {"queue", "decode", "copy_in", "execute", "copy_out", "request"};

void tally_add(Tally *tally, const Job *job) {
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    (void)pthread_mutex_lock(&tally->lock);
    Counts *counts = &tally->counts;
    counts->latest_ms = (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
    counts->runs += job->runs;
    if (job->failure.code) {
        counts->failures++;
        counts->refusals += job->failure.code == CODE_BUSY;
        counts->failed_ms += job->stage_ms[STAGE_WHOLE];
    } else {
        counts->requests++;
        counts->rows += job->pictures || !job->served->mixes ? (uint64_t)job->rows : 1;
        for (int stage = 0; stage < STAGES; stage++) {
            int bucket = 0;
            while (bucket < BUCKETS - 1 && job->stage_ms[stage] > BUCKET_MS[bucket]) bucket++;
            counts->buckets[stage][bucket]++;
            counts->stage_ms[stage] += job->stage_ms[stage];
        }
    }
    (void)pthread_mutex_unlock(&tally->lock);
}

Counts tally_read(Tally *tally) {
    (void)pthread_mutex_lock(&tally->lock);
    const Counts counts = tally->counts;
    (void)pthread_mutex_unlock(&tally->lock);
    return counts;
}

// Prometheus wants each family's lines together, so every family has a text of its own.
enum { REQUESTS, FAILURES, REFUSALS, ROWS, RUNS, WAITING, TIMES, FAMILIES };

static const struct {
    const char *name, *type, *help;
} FAMILY_HEADS[FAMILIES] = {
    {"stoker_requests_total", "counter", "Requests that succeeded."},
    {"stoker_failures_total", "counter", "Requests that failed."},
    {"stoker_refusals_total", "counter", "Requests that failed because the server was full."},
    {"stoker_rows_total", "counter", "Rows or pictures of the requests that succeeded."},
    {"stoker_runs_total", "counter", "Batches that were run."},
    {"stoker_waiting_requests", "gauge", "Requests in the queue."},
    {"stoker_stage_seconds", "histogram", "The time of each stage of the requests that succeeded."},
};

static void write_labels(Buffer *labels, const Served *served) {
    json_t *name = cli_json_text(served->name);
    buffer_text(labels, "model=\"");
    for (const char *c = json_string_value(name); *c; c++)
        buffer_format(labels, *c == '"' || *c == '\\' || *c == '\n' ? "\\%c" : "%c", *c == '\n' ? 'n' : *c);
    buffer_format(labels, "\",version=\"%s\"", served->version);
    json_decref(name);
}

static void write_histogram(Buffer *text, const char *labels, const Counts *counts, int stage) {
    const char *name = FAMILY_HEADS[TIMES].name, *own = STAGE_NAMES[stage];
    unsigned long long total = 0;
    for (int i = 0; i < BUCKETS; i++) {
        total += counts->buckets[stage][i];
        char bound[16] = "+Inf";
        if (i < BUCKETS - 1) (void)snprintf(bound, sizeof bound, "%g", BUCKET_MS[i] / 1e3);
        buffer_format(text, "%s_bucket{%s,stage=\"%s\",le=\"%s\"} %llu\n", name, labels, own, bound, total);
    }
    buffer_format(text, "%s_sum{%s,stage=\"%s\"} %.9f\n", name, labels, own, counts->stage_ms[stage] / 1e3);
    buffer_format(text, "%s_count{%s,stage=\"%s\"} %llu\n", name, labels, own, total);
}

static void write_model(const Listed *listed, void *context) {
    Buffer *texts = context, labels = {};
    Served *served = listed->served;
    if (!served) return;
    write_labels(&labels, served);
    const Counts counts = tally_read(&served->tally);
    unsigned long long values[] = {counts.requests, counts.failures, counts.refusals, counts.rows, counts.runs, 0};
    for (Task task = 0; task < TASKS; task++)
        values[WAITING] += served->lanes[task] ? lane_waiting(served->lanes[task]) : 0;
    for (int i = 0; i < TIMES; i++)
        buffer_format(&texts[i], "%s{%s} %llu\n", FAMILY_HEADS[i].name, labels.at, values[i]);
    for (int stage = 0; stage < STAGES; stage++) write_histogram(&texts[TIMES], labels.at, &counts, stage);
    buffer_free(&labels);
}

void tally_write_metrics(Server *server, Buffer *text) {
    Buffer texts[FAMILIES] = {};
    repository_visit(server, write_model, texts);
    for (int i = 0; i < FAMILIES; i++) {
        buffer_format(text, "# HELP %1$s %2$s\n# TYPE %1$s %3$s\n", FAMILY_HEADS[i].name, FAMILY_HEADS[i].help,
                      FAMILY_HEADS[i].type);
        buffer_put(text, texts[i].at, texts[i].size);
        buffer_free(&texts[i]);
    }
    buffer_format(text, "# HELP %1$s Memory that requests and replies hold.\n# TYPE %1$s gauge\n%1$s %2$zu\n",
                  "stoker_request_memory_bytes", memory_held(server));
}
