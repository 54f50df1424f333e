// Which tensors and products are float16. Steps always compute in float; a buffer's type says only how it is stored.
//
// With the fp16 and int8 precisions, a float32 tensor is narrowed when it goes from one product to the next, directly
// or through steps such as pooling. Whatever leads to a model's output by other arithmetic (scores, coordinates) stays
// wide, as do the statistics of norms and softmax. Between a model's inputs and outputs, bfloat16 counts as float32.
#include <math.h>
#include <string.h>

#include "plan/stages.h"

static const double LARGEST_HALF = 65504, LEAST_NORMAL_HALF = 0x1p-14;

enum { SCAN_PART = 1U << 15U, SCAN_LANES = 16 };

typedef struct {
    bool operand;   // a product multiplies its elements as they are
    bool kept_wide; // some other step makes a wide tensor of it, or takes its statistics
    bool leads_out; // and does so by other means than adding it to a product, as a residual connection does
    bool unrounded; // a step reads it otherwise than as an operand of the tensor cores
    bool opaque;    // TopK, NMS or a plugin reads it
} Uses;

static Uses *uses_of(Table *uses, const Buffer *buffer) {
    Uses *found = table_get(uses, buffer);
    if (!found) table_set(uses, buffer, found = NEW(uses->pool, Uses));
    return found;
}

static int overflow_fault(Plan *plan, const Step *step) {
    const char *message = pool_format(plan->pool, "node '%s': a value is too large for float16", step->name);
    PUSH(plan->pool, plan->faults, (Fault){message, true});
    return (int)plan->faults.count;
}

typedef struct {
    const Buffer *buffer;
    float *largest; // by part
} Scan;

static void scan_part(void *context, size_t part, int) {
    const Scan *scan = context;
    const int64_t first = (int64_t)part * SCAN_PART, end = min64(first + SCAN_PART, scan->buffer->length);
    // Sizes are in the order of their bits, and a loop of a fixed length on integers is vectorised without any flag.
    int32_t bits[SCAN_LANES], greatest[SCAN_LANES] = {};
    const int64_t whole = scan->buffer->type == STOKER_FLOAT32 ? end - ((end - first) % SCAN_LANES) : first;
    for (int64_t at = first; at < whole; at += SCAN_LANES) {
        memcpy(bits, (const float *)scan->buffer->data + at, sizeof bits);
        for (int i = 0; i < SCAN_LANES; i++)
            greatest[i] = (bits[i] & INT32_MAX) > greatest[i] ? bits[i] & INT32_MAX : greatest[i];
    }
    double largest = 0;
    for (int i = 0; i < SCAN_LANES; i++) largest = fmax(largest, element_real(STOKER_FLOAT32, greatest, i));
    for (int64_t at = whole; at < end; at++)
        largest = fmax(largest, fabs(element_real(scan->buffer->type, scan->buffer->data, at)));
    scan->largest[part] = (float)largest;
}

static float largest_in(const Plan *plan, const Buffer *buffer, Pool *pool) {
    const size_t parts = (size_t)ceil_div(buffer->length, SCAN_PART);
    Scan scan = {buffer, NEW_ARRAY(pool, float, parts)};
    workers_run(plan->options.workers, parts, scan_part, &scan);
    float largest = 0;
    for (size_t i = 0; i < parts; i++) largest = fmaxf(largest, scan.largest[i]);
    return largest;
}

typedef enum { FITS, MAY_BE_TOO_LARGE, TOO_SMALL } Fit;

static Fit weights_fit(const Plan *plan, const Step *step, Pool *pool) {
    const Ex b = step->product.b;
    const ExList nodes = ex_nodes(pool, 1, &b);
    // Weights that are dequantised here are bytes times their scales.
    bool scaled = false;
    FOR_EACH (node, nodes) scaled |= (*node)->op == EX_LOAD && type_is_byte((*node)->buffer->type);
    const double factor = scaled ? UINT8_MAX : 1;
    FOR_EACH (node, nodes) {
        const Ex e = *node;
        if (!scaled && e->kind == FLOAT && e->op != EX_LOAD && e->op != EX_SELECT && e->op != EX_CONSTANT)
            return MAY_BE_TOO_LARGE; // they are computed when they are packed, where nothing watches them
        const bool wide = e->op == EX_LOAD && e->buffer->role == BUFFER_CONSTANT &&
                          (e->buffer->type == STOKER_FLOAT32 || e->buffer->type == STOKER_BFLOAT16);
        if (!wide && !(e->op == EX_CONSTANT && e->kind == FLOAT && (scaled || e == b))) continue;
        const double largest = factor * (wide ? largest_in(plan, e->buffer, pool) : fabs(e->real));
        if (largest > LARGEST_HALF) return MAY_BE_TOO_LARGE;
        if (largest > 0 && largest < LEAST_NORMAL_HALF) return TOO_SMALL;
    }
    return FITS;
}

// `operand` is what a load that is all of `e` gets, and `other` what the rest do.
static void note_uses(Table *uses, Ex e, Uses operand, Uses other) {
    if (operand.operand && e->op == EX_SELECT && !e->args[0]->has_load) {
        note_uses(uses, e->args[1], operand, other);
        note_uses(uses, e->args[2], operand, other);
        return;
    }
    const ExList loads = loads_of(uses->pool, e);
    FOR_EACH (load, loads) {
        Uses *found = uses_of(uses, (*load)->buffer);
        const Uses more = *load == e ? operand : other;
        found->operand |= more.operand;
        found->unrounded |= more.unrounded;
        found->kept_wide |= more.kept_wide;
        found->leads_out |= more.leads_out;
    }
}

static void note_step(const Plan *plan, Table *uses, Step *step) {
    Ex *bodies[MAX_BODIES];
    const int count = step_bodies(step, bodies);
    const bool wide = step->writes.at[0]->type != STOKER_FLOAT16 && !is_quantised(plan, step->writes.at[0]);
    for (int body = 0; body < count; body++) {
        const bool scores = step->kind == STEP_ATTENTION && body == BODY_A;
        const bool kept = wide || scores || row_variable(uses->pool, step) >= 0;
        const Uses other = {
            .unrounded = true, .kept_wide = kept, .leads_out = kept && !(body == BODY_VALUE && step_multiplies(step))};
        const bool operand = body != BODY_VALUE && !scores && step->product.type == STOKER_FLOAT16;
        note_uses(uses, *bodies[body], operand ? (Uses){.operand = true, .unrounded = product_may_loop(step)} : other,
                  other);
    }
}

static void narrow_step(Plan *plan, Table *uses, Step *step) {
    if (!step_bodies(step, (Ex *[MAX_BODIES]){})) {
        FOR_EACH (buffer, step->reads)
            *uses_of(uses, *buffer) = (Uses){.kept_wide = true, .unrounded = true, .opaque = true};
        return;
    }
    Buffer *out = step->writes.at[0];
    const Uses use = *uses_of(uses, out);
    const bool product = step_multiplies(step);
    const bool narrow = !use.opaque && (product ? use.operand || !use.kept_wide : use.operand && !use.leads_out);
    const Fit fit = product && step->product.type == STOKER_FLOAT32 ? weights_fit(plan, step, uses->pool) : FITS;
    if (narrow && fit != TOO_SMALL && out->role == BUFFER_ARENA && out->type == STOKER_FLOAT32) {
        out->type = STOKER_FLOAT16;
        out->overflow_fault = overflow_fault(plan, step);
    }
    if (product && step->product.type == STOKER_FLOAT32 && fit == FITS) {
        step->product.type = STOKER_FLOAT16;
        step->product.overflow_fault = overflow_fault(plan, step);
    }
    note_step(plan, uses, step);
}

static bool is_kept_wide(const Plan *plan, const Buffer *buffer) {
    return buffer->role == BUFFER_ARENA &&
           (plan->options.gpu ? buffer->type == STOKER_BFLOAT16 : type_is_half(buffer->type));
}

// A plugin gets the types that the file has.
static void widen_all(const Plan *plan) {
    Table kept = {pool_child(plan->pool)};
    for (size_t i = plan->steps.count; i-- > 0;) {
        const Step *step = plan->steps.at[i];
        if (step->kind == STEP_PLUGIN) {
            FOR_EACH (buffer, step->reads) table_set(&kept, *buffer, step);
            continue;
        }
        FOR_EACH (buffer, step->writes)
            if (is_kept_wide(plan, *buffer) && !table_get(&kept, *buffer)) (*buffer)->type = STOKER_FLOAT32;
    }
    pool_destroy(kept.pool);
}

void plan_choose_types(Plan *plan) {
    widen_all(plan);
    if (plan->options.gpu && uses_float16(plan->options.precision)) {
        Table uses = {pool_child(plan->pool)};
        for (size_t i = plan->steps.count; i-- > 0;) narrow_step(plan, &uses, plan->steps.at[i]);
        FOR_EACH (input, plan->inputs)
            (*input)->halved = (*input)->type == STOKER_FLOAT32 && !uses_of(&uses, *input)->unrounded;
        pool_destroy(uses.pool);
    }
}
