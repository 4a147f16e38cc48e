/* Matrix products by the BLAS that NumPy has loaded, or by a kernel of our own if they are thin.

   OpenBLAS's own threads would fight ours for the cores. So it is held to one thread while we
   call it, and we split large products ourselves. Another BLAS is left to thread as it likes. */
#include <pthread.h>

#include "internal.h"

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112, TILE_UNIT = 16, TILE_WORK = 400000 };

enum { TILE_ROWS = 6, PACKED_BYTES = 24576, MOST_THIN_COLUMNS = 32 };
#define VECTOR_BYTES (__BIGGEST_ALIGNMENT__ < 16 ? 16 : __BIGGEST_ALIGNMENT__)

#define T float
#define NAME(name) thin_##name##_single
#include "thin_product.h"
#define T double
#define NAME(name) thin_##name##_double
#include "thin_product.h"

static void *gemm_single, *gemm_double;
static int has_wide_integers;
static int (*get_threads)(void);
static void (*set_threads)(int);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int holders, threads_before;

static void hold_to_one_thread(int change) {
    pthread_mutex_lock(&lock);
    if (holders == 0 && (threads_before = get_threads()) > 1) set_threads(1);
    holders += change;
    if (holders == 0 && threads_before > 1) set_threads(threads_before);
    pthread_mutex_unlock(&lock);
}

typedef struct {
    int itemsize;
    int64_t rows, columns, depth;
    pj_matrix result, left, right;
    int64_t tile_rows, tile_columns;
    int adds;
} product;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }

static void *element(const product *p, pj_matrix m, int64_t row, int64_t column) {
    return (char *)m.data + (row * m.row_stride + column * m.column_stride) * p->itemsize;
}

static int is_by_rows(pj_matrix m, int64_t columns) {
    return m.column_stride == 1 && m.row_stride >= columns;
}

/* BLAS refuses a leading dimension of 0 even for an empty matrix. */
static int64_t leading(pj_matrix m, int64_t columns) {
    int64_t stride = is_by_rows(m, columns) ? m.row_stride : m.column_stride;
    return stride > 0 ? stride : 1;
}

#define GEMM(function, T, I)                                                                      \
    ((void (*)(int, int, int, I, I, I, T, void *, I, void *, I, T, void *, I))function)(          \
        ROW_MAJOR, is_by_rows(p->left, p->depth) ? AS_IS : TRANSPOSED,                            \
        is_by_rows(p->right, p->columns) ? AS_IS : TRANSPOSED,                                    \
        least(p->tile_rows, p->rows - row), least(p->tile_columns, p->columns - column),          \
        p->depth, 1, element(p, p->left, row, 0), leading(p->left, p->depth),                     \
        element(p, p->right, 0, column), leading(p->right, p->columns), p->adds,                  \
        element(p, p->result, row, column), p->result.row_stride)

static int is_thin(const product *p) {
    return p->columns <= MOST_THIN_COLUMNS && p->columns * p->itemsize > VECTOR_BYTES / 2 &&
           p->rows >= 2 * TILE_ROWS;
}

static int multiply_tile(const void *arguments, int64_t tile) {
    const product *p = arguments;
    int64_t across = ceil_divide(p->columns, p->tile_columns);
    int64_t row = tile / across * p->tile_rows, column = tile % across * p->tile_columns;
    if (is_thin(p)) {
        pj_matrix result = p->result, left = p->left, right = p->right;
        result.data = element(p, result, row, column), left.data = element(p, left, row, 0);
        right.data = element(p, right, 0, column);
        (p->itemsize == 8 ? thin_multiply_double : thin_multiply_single)(
            least(p->tile_rows, p->rows - row), least(p->tile_columns, p->columns - column),
            p->depth, result, left, right, p->adds);
    } else if (p->itemsize == 8)
        has_wide_integers ? GEMM(gemm_double, double, int64_t) : GEMM(gemm_double, double, int);
    else
        has_wide_integers ? GEMM(gemm_single, float, int64_t) : GEMM(gemm_single, float, int);
    return 0;
}

/* At most one tile a thread, as square as possible: each tile packs its own operands. */
static void choose_tiles(product *p) {
    int64_t wanted = least(pj_thread_count(), p->rows * p->columns * p->depth / TILE_WORK);
    int64_t down = 1;
    for (int64_t trial = 2; trial <= wanted; trial++)
        if (wanted % trial == 0 && p->rows * (wanted / trial) + p->columns * trial <=
                                       p->rows * (wanted / down) + p->columns * down)
            down = trial;
    if (wanted < 2) return;
    p->tile_rows = ceil_divide(p->rows, down * TILE_UNIT) * TILE_UNIT;
    p->tile_columns = ceil_divide(p->columns, wanted / down * TILE_UNIT) * TILE_UNIT;
}

void pj_product(int itemsize, int64_t rows, int64_t columns, int64_t depth, pj_matrix result,
                pj_matrix left, pj_matrix right, int adds) {
    if (rows == 0 || columns == 0) return;
    product p = {itemsize, rows, columns, depth, result, left, right, rows, columns, adds};
    if (!set_threads && !is_thin(&p)) {
        multiply_tile(&p, 0);
        return;
    }
    if (!pj_is_in_task()) choose_tiles(&p);
    if (!is_thin(&p)) hold_to_one_thread(+1);
    pj_parallel(multiply_tile, &p, ceil_divide(rows, p.tile_rows) * ceil_divide(columns, p.tile_columns));
    if (!is_thin(&p)) hold_to_one_thread(-1);
}

static void after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    if (holders) hold_to_one_thread(-holders);
}

void pj_set_up_blas(void *sgemm, void *dgemm, int wide, void *get, void *set) {
    gemm_single = sgemm, gemm_double = dgemm, has_wide_integers = wide;
    get_threads = get, set_threads = set;
    pthread_atfork(NULL, NULL, after_fork);
}
