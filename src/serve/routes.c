#include "serve/routes.h"

#include <semaphore.h>
#include <string.h>

#include "serve/served.h"

// Questions

static int append_json(const char *text, size_t size, void *reply) {
    buffer_put(reply, text, size);
    return 0;
}

static bool read_question(Job *job, Question *question) {
    if (!job->body.size) return true;
    json_t *root = job->body.size <= MIB ? json_loadb(job->body.at, job->body.size, 0, nullptr) : nullptr;
    question->only_ready = json_is_true(json_object_get(root, "ready"));
    question->has_parameters = json_object_size(json_object_get(root, "parameters"));
    const bool read = json_is_object(root);
    json_decref(root);
    return read || INVALID(job, "the body must be a JSON object of at most 1 MiB");
}

static bool ask(Exchange *exchange) {
    Job *job = &exchange->job;
    Question question = {job->server, exchange->name, exchange->version, .failure = &job->failure};
    NEED(read_question(job, &question));
    json_t *answer = exchange->route->answer(&question);
    NEED(answer);
    if (json_is_false(json_object_iter_value(json_object_iter(answer)))) exchange->status = CODE_UNAVAILABLE;
    (void)json_dump_callback(answer, append_json, &exchange->reply, JSON_COMPACT);
    json_decref(answer);
    return true;
}

static bool measure(Exchange *exchange) {
    exchange->content_type = "text/plain; version=0.0.4; charset=utf-8";
    tally_write_metrics(exchange->job.server, &exchange->reply);
    return true;
}

// Inference

static void wake(Job *job) { (void)sem_post(job->owner); }

static bool run(Job *job) {
    sem_t done;
    (void)sem_init(&done, 0, 0);
    job->owner = &done;
    job->done = wake;
    job_submit(job, true);
    while (sem_wait(&done) != 0) {
    }
    job->owner = nullptr;
    return !job->failure.code;
}

static bool infer(Exchange *exchange) {
    Job *job = &exchange->job;
    NEED(job_open(job, exchange->name, exchange->version));
    const char *stated = exchange->header(exchange, "Inference-Header-Content-Length");
    int header_bytes = 0;
    if (stated && !cli_take_whole(stated, &header_bytes))
        return INVALID(job, "Inference-Header-Content-Length is '%s', which is no number of bytes", stated);
    NEED(json_read_request(job, stated ? (size_t)header_bytes : job->body.size) && run(job) && job_settle(job));
    exchange->json_bytes = json_write_reply(job, &exchange->reply);
    if (exchange->json_bytes) exchange->content_type = "application/octet-stream";
    return true;
}

static bool look_at_picture(Exchange *exchange) {
    Job *job = &exchange->job;
    NEED(job_open(job, exchange->name, exchange->version) && exchange->read_query(exchange));
    const char *type = exchange->header(exchange, "Content-Type");
    if (type && strncasecmp(type, "multipart/", strlen("multipart/")) == 0)
        return INVALID(job, "the body must be the picture itself, as from curl --data-binary @FILE, and not a form");
    job->task = strstr(exchange->route->path, TASK_NAMES[TASK_DETECT]) ? TASK_DETECT : TASK_CLASSIFY;
    job->rows = 1;
    job->pictures = job_allocate(job, 1, sizeof *job->pictures);
    NEED(job->pictures);
    *job->pictures = (stoker_picture){job->body.at ? job->body.at : "", job->body.size};
    NEED(run(job));
    const stoker_result *result = job->results;
    if (result->status) return REFUSE(&job->failure, code_of(result->status), "%s", result->error);
    buffer_json_text(&exchange->reply, "{\"model_name\": ", job->served->name);
    buffer_json_text(&exchange->reply, ", \"model_version\": ", job->served->version);
    buffer_json_result(&exchange->reply, result, job->task == TASK_DETECT);
    buffer_text(&exchange->reply, "}\n");
    return true;
}

// Paths

enum { GET, POST };

static const Route ROUTES[] = {
    {"/v2/models/*/infer", POST, infer},
    {"/v2/models/*/detect", POST, look_at_picture},
    {"/v2/models/*/classify", POST, look_at_picture},
    {"/v2/health/live", GET, ask, answer_live, true},
    {"/v2/health/ready", GET, ask, answer_ready, true},
    {"/v2", GET, ask, answer_server},
    {"/v2/models/stats", GET, ask, answer_statistics},
    {"/v2/models/*", GET, ask, answer_metadata},
    {"/v2/models/*/ready", GET, ask, answer_model_ready},
    {"/v2/models/*/config", GET, ask, answer_config},
    {"/v2/models/*/stats", GET, ask, answer_statistics},
    {"/v2/repository/index", POST, ask, answer_index},
    {"/v2/repository/models/*/load", POST, ask, answer_load},
    {"/v2/repository/models/*/unload", POST, ask, answer_unload},
    {"/metrics", GET, measure},
    {"/", GET, page_send, .open = true},
    {"/page.js", GET, page_send, .open = true},
    {"/page.css", GET, page_send, .open = true},
};

static bool take_prefix(const char **path, const char *prefix, size_t length) {
    if (strncmp(*path, prefix, length) != 0) return false;
    *path += length;
    return true;
}

static Bytes take_segment(const char **path) {
    const Bytes segment = {(const unsigned char *)*path, strcspn(*path, "/")};
    *path += segment.size;
    return segment;
}

static bool matches(const char *pattern, const char *path, Bytes *name, Bytes *version) {
    const size_t length = strcspn(pattern, "*");
    *name = *version = (Bytes){};
    NEED(take_prefix(&path, pattern, length));
    if (pattern[length]) {
        *name = take_segment(&path);
        if (take_prefix(&path, "/versions/", strlen("/versions/"))) *version = take_segment(&path);
        NEED(name->size && take_prefix(&path, pattern + length + 1, strlen(pattern + length + 1)));
    }
    return !*path || strcmp(path, "/") == 0;
}

bool route_find(Exchange *exchange, const char *method, const char *path) {
    Job *job = &exchange->job;
    const Route *route = ROUTES;
    Bytes name, version;
    while (route < ROUTES + COUNT_OF(ROUTES) && !matches(route->path, path, &name, &version)) route++;
    if (route == ROUTES + COUNT_OF(ROUTES))
        return REFUSE(&job->failure, CODE_NOT_FOUND, "there is nothing at %s", path);
    exchange->route = route;
    const char *own = route->post ? "POST" : "GET";
    if (strcmp(method, own) != 0 && (route->post || strcmp(method, "HEAD") != 0))
        return REFUSE(&job->failure, CODE_WRONG_METHOD, "%s takes %s, not %s", path, own, method);
    exchange->name = name.size ? job_text(job, name) : "";
    exchange->version = version.size ? job_text(job, version) : "";
    return exchange->name && exchange->version;
}
