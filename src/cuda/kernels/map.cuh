// The kernel of a map by itself. generate/map.c defines Map.
#pragma once

OP_FUNCTION void compute(Memory &m) {
    start_dependents();
    Map map;
    map.prepare(m);
    wait_for_inputs();
    map.run(m);
}
