/* Matrix products by Apple's Accelerate, where that is NumPy's BLAS. It alone reaches the
   processor's matrix unit, and it threads as it likes. */
#include "internal.h"

enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
enum { MOST_THIN_COLUMNS = 32 }; /* up to which our own product saves repacking the left */

static void *gemm_single, *gemm_double;

static int is_by_rows(pj_matrix m, int64_t columns) {
    return m.column_stride == 1 && m.row_stride >= columns;
}

#define ORDER(m, columns) (is_by_rows(m, columns) ? AS_IS : TRANSPOSED)
#define OPERAND(m, columns) m.data, is_by_rows(m, columns) ? m.row_stride : m.column_stride
#define GEMM(function, T)                                                                         \
    ((void (*)(int, int, int, int64_t, int64_t, int64_t, T, void *, int64_t, void *, int64_t, T,  \
               void *, int64_t))function)(                                                        \
        ROW_MAJOR, ORDER(p->left, p->depth), ORDER(p->right, p->columns), p->rows, p->columns,    \
        p->depth, 1, OPERAND(p->left, p->depth), OPERAND(p->right, p->columns), p->adds,          \
        p->result.data, p->result.row_stride)

/* The matrix unit of an M4 sets every status flag, whatever the numbers. NumPy ignores them too. */
int pj_accelerate(const pj_factors *p) {
    if (!gemm_double || p->columns <= MOST_THIN_COLUMNS || p->depth == 0) return 0;
    int before = fetestexcept(PJ_STATUS_FLAGS);
    p->itemsize == 8 ? GEMM(gemm_double, double) : GEMM(gemm_single, float);
    feclearexcept(PJ_STATUS_FLAGS & ~before);
    return 1;
}

PJ_EXPORT void pj_set_up_accelerate(void *sgemm, void *dgemm) { gemm_single = sgemm, gemm_double = dgemm; }
