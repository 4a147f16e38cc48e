/* The routines of pijit/ops/primitives/heaps.py. */

#define PJ_ITEM(type, array, position) \
    (*(const type *)((const char *)(array).data + (position) * (array).strides[0]))

PJ_ROUTINE(pj_reached) {
    const pj_array roots = arrays[0], firsts = arrays[1], counts = arrays[2], targets = arrays[3];
    int64_t nodes = roots.shape[0], waiting = 0;
    int64_t *pending = rt->allocate(8.0 * nodes);
    _Bool *reached = arrays[4].data;
    if (!pending) return 0;
    for (int64_t node = 0; node < nodes; node++)
        if ((reached[node] = PJ_ITEM(_Bool, roots, node))) pending[waiting++] = node;
    while (waiting) {
        int64_t node = pending[--waiting], first = PJ_ITEM(int64_t, firsts, node);
        for (int64_t edge = first; edge < first + PJ_ITEM(int64_t, counts, node); edge++) {
            int64_t target = PJ_ITEM(int64_t, targets, edge);
            if (0 <= target && target < nodes && !reached[target])
                reached[pending[waiting++] = target] = 1;
        }
    }
    rt->release(pending);
    return 1;
}

#define PJ_SCATTER 0x9E3779B1LL

PJ_ROUTINE(pj_slots) {
    int64_t *slots = arrays[2].data, mask = arrays[2].shape[0] - 1;
    __builtin_memset(slots, 0, (mask + 1) * sizeof *slots);
    for (int64_t position = 0; position < arrays[0].shape[0]; position++) {
        int64_t slot = PJ_ITEM(int64_t, arrays[0], position);
        int64_t stride = slot * PJ_SCATTER >> 31 | 1;
        while (slots[slot & mask]) slot += stride;
        slots[slot & mask] = position + 1;
    }
    return 1;
}
