/* Matrix products, on our own threads.

   OpenBLAS and MKL are not called. Their threads would fight ours for the cores, and only a setting
   of the whole process, which is the user's, holds them back.

   The sizes alone decide the order of each element's sum, whichever thread computes it. */

/* Products may fuse their multiply-adds, unlike the user's own arithmetic. */
#ifdef __clang__
#pragma clang fp contract(fast)
#else
#pragma GCC optimize("fp-contract=fast")
#endif

#include "internal.h"

/* A tile's totals take half of 32 registers, or most of 16. At the most depth, a strip and a panel
   fit the first cache together. */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, TILE_ROWS = 8, MOST_DEPTH = 160 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, TILE_ROWS = 6, MOST_DEPTH = 256 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, TILE_ROWS = 8, MOST_DEPTH = 256 };
#else
enum { VECTOR_BYTES = 16, TILE_ROWS = 6, MOST_DEPTH = 256 };
#endif

enum {
    SHORT_ROWS = 4,   /* of the tiles for a last strip */
    PACKED_ROWS = 48, /* of the left at a time: whole strips, and whole cache lines */
    PANEL_BYTES = 2 * VECTOR_BYTES,
    BLOCK_BYTES = 2048, /* of a block's row, so that its panels fit the second cache */
    NEAR_BYTES = 256,   /* a stride up to which packing gains nothing */
    FRAME_BYTES = 24576,
    PART_WORK = 400000, /* multiplications that pay for a thread */
};
_Static_assert(MOST_DEPTH * PANEL_BYTES <= FRAME_BYTES, "one panel needs no memory from the pool");

#define INLINE static inline __attribute__((always_inline))
#define APART __attribute__((noinline))
#ifdef __clang__ /* which would unroll by a given count before it knows the trips */
#define EACH(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)
#endif

/* A few rows of the left and of the result, and the panels of the right. Steps are in elements. */
typedef struct {
    const void *left, *panels;
    void *result;
    int64_t depth, down, across, column_step, panel_pitch, result_pitch;
    int rows, adds;
} strip;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }

#define T float
#define NAME(name) name##_single
#define ZIPPED(a, b, i) {a[i], b[i], a[i + 1], b[i + 1]}
#include "typed_product.h"
#define T double
#define NAME(name) name##_double
#define ZIPPED(a, b, i) {a[i], b[i]}
#include "typed_product.h"

/* The result is cut into parts, each of which one thread computes. */
typedef struct {
    pj_factors whole;
    int64_t rows, columns, across;
} parts;

/* The length of the fewest equal pieces, each of whole units, of which `most` is a multiple. */
static int64_t piece(int64_t length, int64_t most, int64_t unit) {
    return length <= most ? length : ceil_divide(length, ceil_divide(length, most) * unit) * unit;
}

INLINE pj_matrix from(pj_matrix m, int itemsize, int64_t row, int64_t column) {
    m.data = (char *)m.data + (row * m.row_stride + column * m.column_stride) * itemsize;
    return m;
}

static int multiply_part(const void *arguments, int64_t part) {
    const parts *p = arguments;
    const pj_factors *whole = &p->whole;
    int itemsize = whole->itemsize;
    int64_t row = part / p->across * p->rows, rows = least(p->rows, whole->rows - row);
    int64_t first = part % p->across * p->columns, end = least(first + p->columns, whole->columns);
    int64_t panel = PANEL_BYTES / itemsize, width = ceil_divide(end - first, panel) * panel;
    int64_t depth = piece(whole->depth, MOST_DEPTH, 8);

    int packs_right = whole->right.column_stride != 1 || width != end - first ||
                      whole->right.row_stride * itemsize > NEAR_BYTES;
    int packs_left = whole->left.column_stride * itemsize > NEAR_BYTES && width > 2 * panel;
    int64_t panels_bytes = packs_right * width * depth * itemsize;
    int64_t bytes = panels_bytes + packs_left * least(rows, PACKED_ROWS) * depth * itemsize;
    _Alignas(64) char frame[FRAME_BYTES];
    char *held = bytes > FRAME_BYTES ? pj_allocate(bytes) : NULL, *room = held ? held : frame;
    if (bytes > FRAME_BYTES && !held) width = panel, packs_left = 0; /* slower, to the same bits */

    for (int64_t column = first; column < end; column += width) {
        int64_t k = 0;
        do { /* with no depth, it fills the result with zeros */
            pj_factors block = {itemsize, rows, least(width, end - column), least(depth, whole->depth - k),
                                from(whole->result, itemsize, row, column), from(whole->left, itemsize, row, k),
                                from(whole->right, itemsize, k, column), whole->adds || k};
            (itemsize == 8 ? multiply_double : multiply_single)(
                &block, packs_right ? room : NULL, packs_left ? room + panels_bytes : NULL);
        } while ((k += depth) < whole->depth);
    }
    pj_release(held);
    return 0;
}

/* A share for each thread that the work pays for, as square as possible: each packs its own operands. */
static void share_out(parts *p, int64_t panel) {
    int64_t rows = p->rows, columns = p->columns, down = 1;
    double worth = (double)rows * columns * p->whole.depth / PART_WORK;
    int64_t wanted = worth < pj_thread_count() ? worth : pj_thread_count();
    if (wanted < 2) return;
    for (int64_t trial = 2; trial <= wanted; trial++)
        if (wanted % trial == 0 &&
            rows * (wanted / trial) + columns * trial <= rows * (wanted / down) + columns * down)
            down = trial;
    p->rows = ceil_divide(rows, down * TILE_ROWS) * TILE_ROWS;
    p->columns = ceil_divide(columns, wanted / down * panel) * panel;
}

void pj_product(int itemsize, int64_t rows, int64_t columns, int64_t depth, pj_matrix result,
                pj_matrix left, pj_matrix right, int adds) {
    parts p = {{itemsize, rows, columns, depth, result, left, right, adds}, rows, columns};
    if (rows == 0 || columns == 0 || pj_accelerate(&p.whole)) return;
    int64_t panel = PANEL_BYTES / itemsize;
    if (!pj_is_in_task()) share_out(&p, panel);
    p.columns = piece(p.columns, BLOCK_BYTES / itemsize, panel);
    p.across = ceil_divide(columns, p.columns);
    pj_parallel(multiply_part, &p, ceil_divide(rows, p.rows) * p.across);
}
