// The tables of signal processing: three windows, and MelWeightMatrix. They are worked out in float64.
#include <math.h>

#include "graph/operators/elementwise.h"

enum { HANN, HAMMING, BLACKMAN };

static Status check_table(const Node *node) {
    TRY(rule_flag(node, "periodic"));
    return rule_type_attribute(node, "output_datatype");
}

static Type type_of_table(const Node *node) { return (Type)node_integer(node, "output_datatype", STOKER_FLOAT32); }

static Status shape_window(Graph *graph, Node *node) {
    Ex size = nullptr;
    TRY(rule_size_input(graph, node->inputs.at[0], &size));
    rule_output(node->outputs.at[0], type_of_table(node), 1, &size);
    return STOKER_OK;
}

static Status lower_window(Lowering *lowering, const Node *node) {
    double terms[][3] = {[HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
    if (node->opset >= 29) {
        terms[HAMMING][0] = node_real(node, "alpha", 0.54F);
        terms[HAMMING][1] = -node_real(node, "beta", 0.46F);
    }
    const double *factors = terms[node->op->variant];
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const Ex period = ex_plus(out.extents[0], node_integer(node, "periodic", 1) - 1);
    const Ex turns = ex_div(ex_as_real(out.index[0]), ex_as_real(period));
    Ex sum = ex_like(turns, factors[0]);
    for (int i = 1; i < 3 && factors[i] != 0; i++)
        sum =
            ex_add(sum, ex_mul(ex_like(sum, factors[i]), ex_unary(EX_COS, ex_mul(turns, ex_like(sum, 2 * M_PI * i)))));
    lower_define(lowering, node->outputs.at[0], &out, sum);
    return STOKER_OK;
}

enum { BANDS, DFT_LENGTH, SAMPLE_RATE, LOWER_EDGE, UPPER_EDGE };

static Status shape_mel(Graph *graph, Node *node) {
    Ex bands = nullptr, length = nullptr;
    FOR_EACH (input, node->inputs) {
        TRY(rule_type(*input, NUMBER_TYPES));
        TRY(rule_single(*input));
    }
    TRY(rule_size_input(graph, node->inputs.at[BANDS], &bands));
    TRY(rule_size_input(graph, node->inputs.at[DFT_LENGTH], &length));
    rule_output(node->outputs.at[0], type_of_table(node), 2, (Ex[]){ex_plus(ex_divide_by(length, 2), 1), bands});
    return STOKER_OK;
}

static Ex read_number(Lowering *lowering, size_t input) {
    return ex_convert(rule_read_single(lowering, rule_input(lowering, input)), DOUBLE);
}

// The frequency bin of the corner number `corner` of the triangles, which are evenly spaced on the mel scale.
static Ex corner_bin(Lowering *lowering, Ex corner) {
    const Ex bands = read_number(lowering, BANDS), knee = ex_like(bands, 700);
    const Ex low = ex_unary(EX_LOG1P, ex_div(read_number(lowering, LOWER_EDGE), knee));
    const Ex high = ex_unary(EX_LOG1P, ex_div(read_number(lowering, UPPER_EDGE), knee));
    const Ex step = ex_div(ex_sub(high, low), ex_add(bands, ex_like(bands, 2)));
    const Ex hertz = ex_mul(knee, ex_unary(EX_EXPM1, ex_add(low, ex_mul(ex_as_real(corner), step))));
    const Ex bins = ex_add(read_number(lowering, DFT_LENGTH), ex_like(bands, 1));
    return ex_unary(EX_FLOOR, ex_div(ex_mul(bins, hertz), read_number(lowering, SAMPLE_RATE)));
}

static Status lower_mel(Lowering *lowering, const Node *node) {
    const Domain out = lower_domain_of(lowering, node->outputs.at[0]);
    const Ex bin = ex_as_real(out.index[0]), peak = corner_bin(lowering, ex_plus(out.index[1], 1));
    const Ex foot = corner_bin(lowering, ex_add(out.index[1], ex_times(ex_less(peak, bin), 2)));
    const Ex slope = ex_div(ex_sub(bin, foot), ex_sub(peak, foot)), zero = ex_like(bin, 0);
    const Ex side = ex_select(ex_equal(peak, foot), zero, ex_max(slope, zero));
    lower_define(lowering, node->outputs.at[0], &out, ex_select(ex_equal(bin, peak), ex_like(bin, 1), side));
    return STOKER_OK;
}

#define WINDOW "output_datatype:i periodic:i"

const Operator filter_operators[] = {
    {"HannWindow", 1, 1, 1, WINDOW, shape_window, lower_window, check_table, .variant = HANN},
    {"HammingWindow", 1, 1, 1, WINDOW " alpha:f beta:f", shape_window, lower_window, check_table, .variant = HAMMING},
    {"BlackmanWindow", 1, 1, 1, WINDOW, shape_window, lower_window, check_table, .variant = BLACKMAN},
    {"MelWeightMatrix", 5, 5, 1, "output_datatype:i", shape_mel, lower_mel, check_table},
    {},
};
