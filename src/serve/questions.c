#include "serve/questions.h"

#include <math.h>
#include <string.h>

#include "serve/repository.h"

json_t *answer_live(const Question *question) { return json_pack("{s:b}", "live", !question->server->broken); }

static bool can_serve(const Server *server) { return !server->broken && !server->stopping; }

static bool is_ready(Server *server) { return can_serve(server) && repository_is_ready(server); }

json_t *answer_ready(const Question *question) { return json_pack("{s:b}", "ready", is_ready(question->server)); }

json_t *answer_health(const Question *question) {
    return json_pack("{s:s}", "status", is_ready(question->server) ? "SERVING" : "NOT_SERVING");
}

json_t *answer_model_ready(const Question *question) {
    Served *served = repository_find(question->server, question->name, question->version, &(Failure){});
    json_t *answer =
        json_pack("{s:b,s:o}", "ready", served && can_serve(question->server), "name", cli_json_text(question->name));
    served_release(served);
    return answer;
}

json_t *answer_server(const Question *) {
    return json_pack("{s:s,s:s,s:[s,s,s,s,s]}", "name", "stoker", "version", stoker_version(), "extensions",
                     "binary_tensor_data", "classification", "model_configuration", "model_repository", "statistics");
}

// One model

typedef struct {
    const Question *question;
    json_t *list;
} Listing;

static json_t *list_of(const Question *question, void (*visit)(const Listed *listed, void *listing)) {
    Listing listing = {question, cli_need(json_array())};
    repository_visit(question->server, visit, &listing);
    return listing.list;
}

static json_t *about_model(const Question *question, json_t *(*describe)(const Question *question, Served *served)) {
    Served *served = repository_find(question->server, question->name, question->version, question->failure);
    json_t *answer = served ? cli_need(describe(question, served)) : nullptr;
    served_release(served);
    return answer;
}

// A configuration words them in its own way, and leaves out the first `hidden` axes.
static json_t *describe_ports(const Served *served, bool inputs, bool of_config, int hidden) {
    size_t count;
    const stoker_port *ports = (inputs ? stoker_model_inputs : stoker_model_outputs)(served->models[0], &count);
    json_t *list = json_array();
    for (const stoker_port *port = ports; port < ports + count; port++) {
        const Declared *declared = config_port(&served->config, port->name, inputs);
        const bool reshapes = declared && declared->reshapes;
        const int rank = reshapes ? declared->outer.rank : port->rank;
        const int64_t *dims = reshapes ? declared->outer.dims : port->shape;
        json_t *shape = rank < 0 ? json_pack("[i]", -1) : json_array();
        for (int i = hidden; i < rank; i++) (void)json_array_append_new(shape, json_integer(dims[i]));
        const char *format = declared && declared->format ? declared->format : "FORMAT_NONE";
        (void)json_array_append_new(list, json_pack("{s:o,s:s+,s:o*,s:o}", "name", cli_json_text(port->name),
                                                    of_config ? "data_type" : "datatype", of_config ? "TYPE_" : "",
                                                    datatype_name(port->type), "format",
                                                    of_config && inputs ? cli_json_text(format) : nullptr,
                                                    of_config ? "dims" : "shape", shape));
    }
    return list;
}

static void list_version(const Listed *listed, void *context) {
    const Listing *listing = context;
    if (listed->served && strcmp(listed->name, listing->question->name) == 0)
        (void)json_array_insert_new(listing->list, 0, json_string(listed->served->version));
}

static json_t *describe_metadata(const Question *question, Served *served) {
    return json_pack("{s:o,s:o,s:s,s:o,s:o}", "name", cli_json_text(served->name), "versions",
                     list_of(question, list_version), "platform", "stoker", "inputs",
                     describe_ports(served, true, false, 0), "outputs", describe_ports(served, false, false, 0));
}

json_t *answer_metadata(const Question *question) { return about_model(question, describe_metadata); }

static void add_parameter(json_t *parameters, const char *key, const char *text) {
    if (text) (void)json_object_set_new(parameters, key, json_pack("{s:o}", "string_value", cli_json_text(text)));
}

static json_t *describe_config(const Question *, Served *served) {
    const bool mixes = served->mixes;
    json_t *parameters = json_object();
    add_parameter(parameters, "device", stoker_model_device(served->models[0], nullptr));
    add_parameter(parameters, "task", served->picture_task ? TASK_NAMES[served->picture_task] : nullptr);
    add_parameter(parameters, "runs_singly", mixes ? served->why_mixes.text : nullptr);
    add_parameter(parameters, "ignored", served->config.ignored.at);
    const int most = served_max_batch(served);
    return json_pack("{s:o,s:s,s:s,s:i,s:o,s:o,s:[{s:s,s:i}],s:o*,s:o}", "name", cli_json_text(served->name),
                     "platform", "stoker", "backend", "stoker", "max_batch_size", most, "input",
                     describe_ports(served, true, true, most > 0), "output",
                     describe_ports(served, false, true, most > 0), "instance_group", "kind",
                     served->gpu ? "KIND_GPU" : "KIND_CPU", "count", served->instances, "dynamic_batching",
                     mixes ? nullptr : json_pack("{s:i}", "max_queue_delay_microseconds", served->config.delay_us),
                     "parameters", parameters);
}

json_t *answer_config(const Question *question) { return about_model(question, describe_config); }

// All models

static json_t *duration(uint64_t count, double milliseconds) {
    return json_pack("{s:I,s:I}", "count", (json_int_t)count, "ns", (json_int_t)llround(milliseconds * 1e6));
}

static void list_statistics(const Listed *listed, void *context) {
    const Listing *listing = context;
    const Question *question = listing->question;
    if (!listed->served || (*question->name && strcmp(question->name, listed->name) != 0) ||
        (*question->version && strcmp(question->version, listed->served->version) != 0))
        return;
    const Counts counts = tally_read(&listed->served->tally);
    const double *ms = counts.stage_ms;
    const uint64_t good = counts.requests;
    json_t *times = json_pack("{s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "success", duration(good, ms[STAGE_WHOLE]), "fail",
                              duration(counts.failures, counts.failed_ms), "queue", duration(good, ms[STAGE_QUEUE]),
                              "compute_input", duration(good, ms[STAGE_DECODE] + ms[STAGE_COPY_IN]), "compute_infer",
                              duration(good, ms[STAGE_EXECUTE]), "compute_output", duration(good, ms[STAGE_COPY_OUT]),
                              "cache_hit", duration(0, 0), "cache_miss", duration(0, 0));
    (void)json_array_append_new(
        listing->list, json_pack("{s:o,s:s,s:I,s:I,s:I,s:o,s:[]}", "name", cli_json_text(listed->name), "version",
                                 listed->served->version, "last_inference", (json_int_t)counts.latest_ms,
                                 "inference_count", (json_int_t)counts.rows, "execution_count", (json_int_t)counts.runs,
                                 "inference_stats", times, "batch_stats"));
}

static json_t *describe_statistics(const Question *question, Served *) {
    return json_pack("{s:o}", "model_stats", list_of(question, list_statistics));
}

json_t *answer_statistics(const Question *question) {
    return *question->name ? about_model(question, describe_statistics) : describe_statistics(question, nullptr);
}

static void list_state(const Listed *listed, void *context) {
    const Listing *listing = context;
    if (listing->question->only_ready && !listed->served) return;
    (void)json_array_append_new(
        listing->list, json_pack("{s:o,s:o*,s:s,s:o*}", "name", cli_json_text(listed->name), "version",
                                 listed->version < 0 ? nullptr : json_sprintf("%lld", (long long)listed->version),
                                 "state", listed->served ? "READY" : "UNAVAILABLE", "reason",
                                 listed->reason ? cli_json_text(listed->reason) : nullptr));
}

json_t *answer_index(const Question *question) { return list_of(question, list_state); }

static bool may_change(const Question *question) {
    return question->server->allow_load || REFUSE(question->failure, CODE_FORBIDDEN,
                                                  "loading and unloading are off; start the server with --allow-load");
}

json_t *answer_load(const Question *question) {
    if (!may_change(question)) return nullptr;
    if (question->has_parameters)
        failure_set(question->failure, CODE_INVALID, "a model and its configuration are loaded only from the folder");
    else if (repository_load(question->server, question->name, question->failure))
        return json_object();
    return nullptr;
}

json_t *answer_unload(const Question *question) {
    return may_change(question) && repository_unload(question->server, question->name, question->failure)
               ? json_object()
               : nullptr;
}
