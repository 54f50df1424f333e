// A job from its first byte to its end.
#include "serve/job.h"

#include <string.h>
#include <zlib.h>

#include "serve/repository.h"

bool job_out_of_memory(Job *job) { return REFUSE(&job->failure, CODE_UNAVAILABLE, "the server is out of memory"); }

// What the job itself holds does not count, so that every request within the limit on bodies can be served.
bool job_check_memory(Job *job, size_t times) {
    const size_t own = job->body.room + job->packed.room + job->allocated;
    return memory_held(job->server) <= (times * memory_limit(job->server)) + own ||
           REFUSE(&job->failure, CODE_BUSY, "the requests in progress hold the %d MiB that they may",
                  job->server->memory_mib);
}

static bool take_part(Job *job, const void *part, size_t size, size_t expected) {
    // Health checks are smaller than the first. Room for the rest of a body must be earned by sending.
    enum { ALWAYS_TAKEN = 1024, CREDIT = 16 };
    const int most = job->server->body_mib;
    if (job->received > (size_t)most * MIB || expected > (size_t)most * MIB)
        return REFUSE(&job->failure, CODE_TOO_LARGE, "the request is larger than %d MiB; see --max-body", most);
    if (!size) return true;
    if (job->received > ALWAYS_TAKEN) NEED(job_check_memory(job, 1));
    if (job->received >= job->body.room && expected >= job->received)
        (void)buffer_reserve(&job->body,
                             (size_t)min64((int64_t)expected, CREDIT * (int64_t)job->received) - job->body.size);
    buffer_put(&job->body, part, size);
    return !job->body.failed || job_out_of_memory(job);
}

void job_receive(Job *job, const void *part, size_t size, size_t expected) {
    job->received += size;
    if (!job->failure.code && !take_part(job, part, size, expected)) buffer_free(&job->body);
}

bool can_inflate(const char *encoding, Code refusal, Failure *failure) {
    return strcasecmp(encoding, "gzip") == 0 || strcasecmp(encoding, "deflate") == 0 ||
           REFUSE(failure, refusal, "the encoding '%s' is not supported; gzip and deflate are", encoding);
}

bool job_inflate(Job *job, const char *encoding) {
    enum { GZIP_OR_ZLIB = 32 };
    if (!encoding || strcasecmp(encoding, "identity") == 0) return true;
    NEED(can_inflate(encoding, CODE_INVALID, &job->failure));
    job->packed = job->body;
    job->body = (Buffer){};
    job->received = 0;
    z_stream stream = {(Bytef *)job->packed.at, (uInt)job->packed.size};
    int result = inflateInit2(&stream, GZIP_OR_ZLIB + MAX_WBITS);
    for (Bytef part[1 << 16]; result == Z_OK && !job->failure.code;) {
        stream.next_out = part;
        stream.avail_out = sizeof part;
        result = inflate(&stream, Z_NO_FLUSH);
        job_receive(job, part, sizeof part - stream.avail_out, 0);
    }
    (void)inflateEnd(&stream);
    buffer_free(&job->packed);
    return !job->failure.code &&
           ((result == Z_STREAM_END && !stream.avail_in) || INVALID(job, "the compressed body is damaged"));
}

// A block starts with the one before it.
void *job_allocate(Job *job, size_t count, size_t size) {
    static_assert(sizeof(Buffer) % alignof(max_align_t) == 0);
    Buffer block = {};
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > memory_limit(job->server) - job->allocated) {
        failure_set(&job->failure, CODE_TOO_LARGE, "the request's tensors need more than %d MiB; see --max-memory",
                    job->server->memory_mib);
        return nullptr;
    }
    job->allocated += bytes;
    if (!buffer_reserve(&block, sizeof block + bytes)) {
        (void)job_out_of_memory(job);
        return nullptr;
    }
    memcpy(block.at, &job->memory, sizeof block);
    job->memory = block;
    return block.at + sizeof block;
}

const char *job_text(Job *job, Bytes text) {
    enum { MAX_TEXT = 1 << 16 };
    if (text.size > MAX_TEXT || (text.size && memchr(text.at, 0, text.size))) {
        (void)INVALID(job, "a name or parameter holds a zero byte, or is longer than %d bytes", MAX_TEXT);
        return nullptr;
    }
    char *copy = job_allocate(job, text.size + 1, 1);
    if (copy) copy[text.size] = 0;
    return copy && text.size ? memcpy(copy, text.at, text.size) : copy;
}

bool job_open(Job *job, const char *name, const char *version) {
    job->arrived_ms = cli_now_ms();
    job->served = repository_find(job->server, name, version, &job->failure);
    NEED(job->served);
    job->limits = job->served->config.settings.limits;
    return job_check_memory(job, 1);
}

// More than the longest that fits is as good as none.
static bool take_timeout(const char *text, void *target) {
    return cli_take_whole(text, target) || (*text && !text[strspn(text, "0123456789")]);
}

static bool take_task(const char *text, void *target) {
    Choice choice = TASK_CHOICE;
    NEED(take_choice(text, &choice));
    *(Task *)target = (Task)choice.value;
    return true;
}

bool job_set(Job *job, const char *name, const char *value, bool strict) {
    if (strcmp(name, "sequence_id") == 0 && *value && strcmp(value, "0") != 0)
        return INVALID(job, "the request is part of a sequence, but the server keeps no state between requests");
    const CliOption options[] = {
        LIMIT_OPTIONS(job->limits),
        {"timeout", "N", "the microseconds that it may wait in the queue", take_timeout, &job->timeout_us},
        {strict ? nullptr : "task", "TASK", "detect or classify", take_task, &job->task},
        {},
    };
    return option_take(options, name, value, &job->failure) ||
           (!job->failure.code && (!strict || INVALID(job, "there is no parameter '%s'", name)));
}

bool job_expect(Job *job, size_t inputs, size_t wanted) {
    if (inputs > MAX_TENSORS || wanted > MAX_TENSORS)
        return INVALID(job, "the request has more than %d inputs or outputs", MAX_TENSORS);
    job->inputs = job_allocate(job, inputs, sizeof *job->inputs);
    job->wanted = job_allocate(job, wanted, sizeof *job->wanted);
    NEED(job->inputs && job->wanted);
    memset(job->inputs, 0, inputs * sizeof *job->inputs);
    job->input_count = inputs;
    job->wanted_count = wanted;
    return true;
}

bool job_set_for_tensor(Job *job, Wanted *wanted, const char *name, const char *value) {
    if (strcmp(name, "shared_memory_region") == 0) return INVALID(job, "shared memory is not supported");
    if (!wanted) return true;
    const CliOption options[] = {{"classification", "K", "the number of classes", cli_take_whole, &wanted->classes},
                                 {}};
    return option_take(options, name, value, &job->failure) || !job->failure.code;
}

static int compare_names(const void *first, const void *second) {
    return strcmp(((const stoker_tensor *)first)->name, ((const stoker_tensor *)second)->name);
}

// In one order, the inputs of two jobs can be compared and joined.
static void arrange_tensors(Job *job) {
    job->task = TASK_TENSORS;
    qsort(job->inputs, job->input_count, sizeof *job->inputs, compare_names);
    for (stoker_tensor *input = job->inputs; input < job->inputs + job->input_count; input++) {
        reshape_input(&job->served->config, input);
        job->bytes += input->bytes;
    }
    job->rows = job->input_count ? job->inputs->shape[0] : 0;
    for (size_t i = 0; i < job->input_count; i++)
        if (!job->inputs[i].rank || job->inputs[i].shape[0] != job->rows) job->rows = 0;
}

static bool arrange(Job *job) {
    if (job->input_count == 1 && job->inputs->type == TYPE_BYTES)
        NEED(findings_take_pictures(job));
    else if (!job->pictures)
        arrange_tensors(job);
    if (job->pictures) NEED(findings_measure_pictures(job));
    const int most = job->served->config.settings.max_batch;
    return most < 1 || job->rows <= most || (!job->pictures && !job->served->has_batch) ||
           INVALID(job, "the request has a batch of %lld, but the model's max_batch_size is %d", (long long)job->rows,
                   most);
}

void job_submit(Job *job, bool may_run) {
    Lane *lane = arrange(job) ? served_lane(job->served, job->task, false) : nullptr;
    if (!lane || !lane_submit(lane, job, may_run)) job->done(job);
}

static bool place_wanted(Job *job, Wanted *wanted) {
    for (wanted->place = 0; wanted->place < job->output_count; wanted->place++) {
        if (strcmp(job->outputs[wanted->place].name, wanted->name) != 0) continue;
        for (const Wanted *earlier = job->wanted; earlier < wanted; earlier++)
            if (earlier->place == wanted->place) return INVALID(job, "output '%s' is asked for twice", wanted->name);
        return true;
    }
    Buffer names = {};
    for (size_t i = 0; i < job->output_count; i++) buffer_format(&names, "%s'%s'", i ? ", " : "", job->outputs[i].name);
    (void)INVALID(job, "the model has no output '%s'; it has %s", wanted->name, names.at ? names.at : "none");
    buffer_free(&names);
    return false;
}

bool job_settle(Job *job) {
    NEED(!job->failure.code);
    if (job->pictures) NEED(findings_describe(job));
    for (size_t i = 0; !job->pictures && i < job->output_count; i++)
        reshape_output(&job->served->config, &job->outputs[i]);
    for (size_t i = 0; i < job->wanted_count; i++)
        NEED(place_wanted(job, &job->wanted[i]) && (!job->wanted[i].classes || classes_describe(job, &job->wanted[i])));
    if (job->wanted_count) return true;
    job->wanted = job_allocate(job, job->output_count, sizeof *job->wanted);
    NEED(job->wanted);
    job->wanted_count = job->output_count;
    for (size_t i = 0; i < job->output_count; i++) job->wanted[i] = (Wanted){job->outputs[i].name, i, job->binary};
    return true;
}

void job_close(Job *job) {
    if (job->served) {
        job->stage_ms[STAGE_WHOLE] = cli_now_ms() - job->arrived_ms;
        tally_add(&job->served->tally, job);
        served_release(job->served);
        job->served = nullptr;
    }
    buffer_free(&job->body);
    while (job->memory.at) {
        Buffer block = job->memory;
        memcpy(&job->memory, block.at, sizeof block);
        buffer_free(&block);
    }
}
