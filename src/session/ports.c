// A graph's inputs and outputs as the public interface shows them.
#include "session/internal.h"

// A symbol that inference made up tells the user nothing.
static bool is_anonymous(Ex dim) {
    if (dim->op == EX_SYMBOL) return *dim->name == '?';
    for (int i = 0; i < dim->count; i++)
        if (is_anonymous(dim->args[i])) return true;
    return false;
}

static stoker_port describe(Pool *pool, const Value *value, const Value *declared) {
    const Value *shaped = value->rank < 0 && declared ? declared : value;
    stoker_port port = {value->name, !value->type && declared ? declared->type : value->type, shaped->rank};
    for (int i = 0; i < port.rank; i++) {
        Ex dim = shaped->dims[i];
        if (is_anonymous(dim) && !ex_is_bounded(dim) && declared && declared->rank == port.rank)
            dim = declared->dims[i];
        if (is_anonymous(dim) && ex_is_bounded(dim)) {
            port.shape[i] = -1;
            port.dim_names[i] = pool_format(pool, "at most %lld", (long long)dim->high);
        } else if (!ex_known(dim, &port.shape[i])) {
            port.shape[i] = -1;
            port.dim_names[i] = ex_text(pool, dim);
        }
    }
    return port;
}

const stoker_port *ports_describe(const Graph *graph, Values values) {
    Table declared = {graph->pool, true};
    FOR_EACH (output, graph->declared.outputs) table_set(&declared, (*output)->name, *output);
    stoker_port *ports = NEW_ARRAY(graph->pool, stoker_port, values.count);
    for (size_t i = 0; i < values.count; i++) {
        const Value *value = values.at[i];
        ports[i] = describe(graph->pool, value, value->producer ? table_get(&declared, value->name) : nullptr);
    }
    return ports;
}
