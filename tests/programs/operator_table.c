// Prints the operator table for tests/operator_table.py: a row a line, with tabs between its fields.
#include <stdio.h>

#include "graph/operator.h"

int main(void) {
    for (size_t i = 0; operator_family(i); i++)
        for (const Operator *op = operator_family(i); op->name; op++)
            printf("%s\t%s\t%d\t%d\t%d\t%s\n", op->any_domain ? "any" : domain_name(op->domain ? op->domain : ""),
                   op->name, op->min_inputs, op->max_inputs, op->max_outputs, op->attributes ? op->attributes : "");
    return 0;
}
