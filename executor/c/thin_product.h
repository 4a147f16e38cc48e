/* Products with few columns, for one type `T`. BLAS would spend most of their time repacking the
   left matrix, which this reads where it lies. */

#define LANES (VECTOR_BYTES / (int)sizeof(T))
#define PANEL (2 * LANES) /* columns */
typedef T NAME(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));

/* TILE_ROWS rows of one panel. Its totals stay in registers. */
static void NAME(tile)(const T *left, int64_t down, int64_t across, const T *panel, int64_t pitch,
                       int64_t depth, T *result, int64_t result_pitch, int rows, int columns, int adds) {
    NAME(vector) totals[TILE_ROWS][2] = {0};
    int64_t starts[TILE_ROWS];
    for (int row = 0; row < TILE_ROWS; row++) starts[row] = row < rows ? row * down : 0;
    for (; depth; depth--, left += across, panel += pitch) {
        NAME(vector) first = *(NAME(vector) *)panel, second = *(NAME(vector) *)(panel + LANES);
#pragma GCC unroll 8
        for (int row = 0; row < TILE_ROWS; row++) {
            totals[row][0] += left[starts[row]] * first;
            totals[row][1] += left[starts[row]] * second;
        }
    }
    T spare[TILE_ROWS][PANEL];
    int is_whole = rows == TILE_ROWS && columns == PANEL && !adds;
#pragma GCC unroll 8
    for (int row = 0; row < TILE_ROWS; row++) {
        NAME(vector) *to = (NAME(vector) *)(is_whole ? result + row * result_pitch : spare[row]);
        to[0] = totals[row][0], to[1] = totals[row][1];
    }
    for (int row = 0; !is_whole && row < rows; row++, result += result_pitch)
        for (int column = 0; column < columns; column++)
            result[column] = adds ? result[column] + spare[row][column] : spare[row][column];
}

static void NAME(multiply)(int64_t rows, int64_t columns, int64_t depth, pj_matrix result,
                           pj_matrix left, pj_matrix right, int adds) {
    _Alignas(64) T packed[PACKED_BYTES / sizeof(T)];
    int64_t width = (columns + PANEL - 1) / PANEL * PANEL, most = PACKED_BYTES / sizeof(T) / width;
    int is_packed = right.column_stride != 1 || width != columns || right.row_stride > 2 * width;
    for (int64_t done = 0; done < depth || !done; done += most) {
        int64_t length = depth - done < most ? depth - done : most;
        const T *from = (T *)right.data + done * right.row_stride;
        for (int64_t k = 0; is_packed && k < length; k++) {
            for (int64_t column = 0; column < columns; column++)
                packed[k * width + column] = from[k * right.row_stride + column * right.column_stride];
            for (int64_t column = columns; column < width; column++) /* these raise no new flag */
                packed[k * width + column] = packed[k * width];
        }
        for (int64_t row = 0; row < rows; row += TILE_ROWS)
            for (int64_t column = 0; column < columns; column += PANEL)
                NAME(tile)((T *)left.data + row * left.row_stride + done * left.column_stride,
                           left.row_stride, left.column_stride, (is_packed ? packed : from) + column,
                           is_packed ? width : right.row_stride, length,
                           (T *)result.data + row * result.row_stride + column, result.row_stride,
                           rows - row < TILE_ROWS ? rows - row : TILE_ROWS,
                           columns - column < PANEL ? columns - column : PANEL, adds || done);
    }
}

#undef LANES
#undef PANEL
#undef NAME
#undef T
