/* The routine that `nonzero` is lowered to. It takes a packed mask, and room for four more positions
   than are true. A table does four elements at a time, with no branch. */

typedef int64_t pj_four_places __attribute__((vector_size(32), aligned(8), may_alias));
typedef uint64_t pj_eight_flags __attribute__((aligned(1), may_alias));

PJ_ROUTINE(pj_true_places) {
    static const int64_t ones_of[16][4] = {
        {0}, {0}, {1}, {0, 1}, {2}, {0, 2}, {1, 2}, {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    const uint64_t gather = 0x0102040810204080, counts = 0x4332322132212110;
    const uint8_t *mask = arrays[0].data;
    int64_t *places = arrays[1].data, length = arrays[0].shape[0], at = 0;
    for (; at + 64 <= length; at += 64) {
        uint64_t bits = 0;
        for (int word = 0; word < 8; word++)
            bits |= ((const pj_eight_flags *)(mask + at))[word] * gather >> 56 << 8 * word;
        for (int64_t first = at; bits; bits >>= 4, first += 4) {
            *(pj_four_places *)places = *(const pj_four_places *)ones_of[bits & 15] + first;
            places += counts >> 4 * (bits & 15) & 15;
        }
    }
    for (; at < length; at++) *places = at, places += mask[at];
    return 1;
}
