// The geometry of sliding windows. Every attribute is at most MAX_SETTING, so the arithmetic here cannot overflow.
#include "graph/operators/window.h"

#include <inttypes.h>

#include "graph/operators/rules.h"

static constexpr int64_t MAX_SETTING = INT32_MAX;

Status window_padding(const Node *node, Padding *padding) {
    int choice = PADDING_EXPLICIT;
    if (*node_text(node, "auto_pad", ""))
        TRY(rule_choice(node, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER", &choice));
    *padding = (Padding)choice;
    return STOKER_OK;
}

static Status check_setting(const char *name, int64_t value, int64_t least) {
    if (value < least)
        return FAIL(STOKER_INVALID, "%s holds %" PRId64 "; expected %" PRId64 " or more", name, value, least);
    if (value > MAX_SETTING)
        return FAIL(STOKER_UNSUPPORTED, "%s holds %" PRId64 "; the limit is %" PRId64, name, value, MAX_SETTING);
    return STOKER_OK;
}

// An absent or empty list is `least` throughout.
static Status read_list(const Node *node, const char *name, int count, int64_t least, int64_t *list) {
    const Attribute *given = node_attribute(node, name);
    const bool present = given && given->count;
    if (present && given->count != (size_t)count)
        return FAIL(STOKER_INVALID, "%s has %zu values; expected %d", name, given->count, count);
    for (int i = 0; i < count; i++) {
        list[i] = present ? given->integers[i] : least;
        TRY(check_setting(name, list[i], least));
    }
    return STOKER_OK;
}

static Status read_kernel(const Node *node, const int64_t *kernel, Window *window) {
    const Attribute *given = node_attribute(node, "kernel_shape");
    const bool present = given && given->count;
    if (!present && !kernel) return FAIL(STOKER_INVALID, "the attribute kernel_shape is missing");
    TRY(read_list(node, "kernel_shape", window->rank, 1, window->kernel));
    for (int i = 0; kernel && i < window->rank; i++) {
        if (present && window->kernel[i] != kernel[i])
            return FAIL(STOKER_INVALID, "kernel_shape holds %" PRId64 " where the weights have %" PRId64,
                        window->kernel[i], kernel[i]);
        TRY(check_setting("the kernel's shape", kernel[i], 1));
        window->kernel[i] = kernel[i];
    }
    return STOKER_OK;
}

Status window_read_attributes(Exprs *exprs, const Node *node, const Value *x, const int64_t *kernel, Window *window) {
    TRY(rule_least_rank(x, 3));
    const int rank = x->rank - 2;
    *window = (Window){.rank = rank};
    int64_t pads[2 * MAX_RANK] = {};
    TRY(read_kernel(node, kernel, window));
    TRY(read_list(node, "strides", rank, 1, window->stride));
    TRY(read_list(node, "dilations", rank, 1, window->dilation));
    TRY(read_list(node, "pads", 2 * rank, 0, pads));
    for (int i = 0; i < rank; i++) {
        TRY(check_setting("the dilated kernel's shape", window_span(window, i), 1));
        window->before[i] = ex_integer(exprs, pads[i]);
        window->after[i] = ex_integer(exprs, pads[rank + i]);
    }
    return STOKER_OK;
}

static void pad_to_same(Window *window, int axis, Ex size, bool upper) {
    const int64_t stride = window->stride[axis];
    window->output[axis] = ex_divide_up(size, stride);
    Ex reach = ex_plus(ex_times(window->output[axis], stride), window_span(window, axis) - stride);
    Ex total = ex_max(ex_sub(reach, size), ex_like(size, 0));
    window->before[axis] = ex_divide_by(ex_plus(total, !upper), 2);
    window->after[axis] = ex_sub(total, window->before[axis]);
}

static Status count_positions(Window *window, int axis, Ex size, bool round_up) {
    const int64_t stride = window->stride[axis];
    const int64_t span = window_span(window, axis);
    Ex padded = ex_add(size, ex_add(window->before[axis], window->after[axis]));
    Ex slack = ex_plus(padded, -span);
    Ex count = ex_plus(round_up ? ex_divide_up(slack, stride) : ex_divide_by(slack, stride), 1);
    // Rounding up may not add a window that starts past the input.
    if (round_up && window->after[axis]->high + stride > span)
        count = ex_min(count, ex_divide_up(ex_add(size, window->before[axis]), stride));
    if (count->high < 1 && ex_known(padded, nullptr))
        return FAIL(STOKER_INVALID, "axis %d has size %" PRId64 " with its padding; the window needs %" PRId64,
                    axis + 2, padded->integer, span);
    if (!ex_known(count, nullptr)) ex_assume(ex_less(ex_like(count, 0), count));
    window->output[axis] = count;
    return STOKER_OK;
}

Status window_read(Exprs *exprs, const Node *node, const Value *x, const int64_t *kernel, Window *window) {
    Padding padding = PADDING_EXPLICIT;
    TRY(window_padding(node, &padding));
    TRY(window_read_attributes(exprs, node, x, kernel, window));
    for (int i = 0; i < window->rank; i++) {
        Ex size = ex_import(exprs, x->dims[i + 2]);
        if (padding == PADDING_VALID) window->before[i] = window->after[i] = ex_integer(exprs, 0);
        if (padding == PADDING_SAME_UPPER || padding == PADDING_SAME_LOWER)
            pad_to_same(window, i, size, padding == PADDING_SAME_UPPER);
        else
            TRY(count_positions(window, i, size, node_integer(node, "ceil_mode", 0) != 0));
    }
    return STOKER_OK;
}
