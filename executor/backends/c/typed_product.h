/* One block of a product, for one type `T`. product.c includes it for each.

   The right is cut into panels, two vectors wide, and the left into strips of a few rows. A strip
   times a panel is a tile of the result, whose totals stay in registers. */

#define LANES (VECTOR_BYTES / (int)sizeof(T))
#define PANEL (2 * LANES)            /* columns */
#define SQUARE (16 / (int)sizeof(T)) /* the side of what is transposed in registers */
#define VECTORS(at) ((NAME(vector) *)(at))
typedef T NAME(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
typedef T NAME(side) __attribute__((vector_size(16), aligned(sizeof(T)), may_alias));

/* For a tile that reaches beyond the result's last column. */
static APART void NAME(store_part)(const strip *s, T *result, const T *tile, int columns) {
    for (int row = 0; row < s->rows; row++, result += s->result_pitch, tile += PANEL)
        for (int column = 0; column < columns; column++)
            result[column] = s->adds ? tile[column] + result[column] : tile[column];
}

/* Tiles of one shape, side by side. Rows that the strip lacks repeat its first, which raises no
   new floating-point flag. */
INLINE void NAME(tiles)(int height, int vectors, const strip *s, int64_t first, int64_t end) {
    int64_t starts[TILE_ROWS], width = vectors * LANES;
    EACH(row, height) starts[row] = row < s->rows ? row * s->down : 0;
    for (int64_t column = first; column < end; column += width) {
        const T *left = s->left, *panel = (const T *)s->panels + column * s->column_step;
        NAME(vector) totals[TILE_ROWS][2];
        EACH(row, height) EACH(v, vectors) totals[row][v] = (NAME(vector)){0};
        for (int64_t k = s->depth; k; k--, left += s->across, panel += s->panel_pitch)
            EACH(row, height) EACH(v, vectors) totals[row][v] += left[starts[row]] * VECTORS(panel)[v];

        T spare[TILE_ROWS][PANEL], *result = (T *)s->result + column;
        int is_cut = column + width > end, adds = s->adds && !is_cut, rows = s->rows;
        T *to = is_cut ? spare[0] : result;
        int64_t pitch = is_cut ? PANEL : s->result_pitch;
        EACH(row, height) if (row < rows) {
            if (adds) EACH(v, vectors) totals[row][v] += VECTORS(to)[v];
            EACH(v, vectors) VECTORS(to)[v] = totals[row][v];
            to += pitch;
        }
        if (is_cut) NAME(store_part)(s, result, spare[0], end - column);
    }
}

static APART void NAME(full_tiles)(const strip *s, int64_t end) { NAME(tiles)(TILE_ROWS, 2, s, 0, end); }
static APART void NAME(short_tiles)(const strip *s, int64_t end) { NAME(tiles)(SHORT_ROWS, 2, s, 0, end); }
static APART void NAME(narrow_tile)(const strip *s, int64_t first, int64_t end) {
    NAME(tiles)(TILE_ROWS, 1, s, first, end);
}

/* The first halves of two vectors, or the second halves, by turns. */
INLINE NAME(side) NAME(zip)(NAME(side) a, NAME(side) b, int half) {
    return (NAME(side))ZIPPED(a, b, half * SQUARE / 2);
}

INLINE void NAME(transpose)(T *to, const T *from, int64_t pitch) {
    NAME(side) old[SQUARE], new[SQUARE];
    EACH(i, SQUARE) new[i] = *(const NAME(side) *)(from + i * pitch);
    EACH(round, SQUARE / 2) {
        EACH(i, SQUARE) old[i] = new[i];
        EACH(i, SQUARE) new[i] = NAME(zip)(old[i / 2], old[(i + SQUARE) / 2], i % 2);
    }
    EACH(i, SQUARE) *(NAME(side) *)(to + i * PANEL) = new[i];
}

/* Lays the panels one after the other. The last is filled up with its first column. */
static APART void NAME(pack_panels)(T *to, const T *from, int64_t down, int64_t across, int64_t depth,
                                    int64_t columns) {
    int64_t copied = across == 1 ? columns / PANEL * PANEL : 0;
    for (int64_t k = 0; copied && k < depth; k++)
        for (int64_t first = 0; first < copied; first += PANEL)
            EACH(v, 2) VECTORS(to + first * depth + k * PANEL)[v] = VECTORS(from + k * down + first)[v];
    for (int64_t first = copied; first < columns; first += PANEL) {
        T *panel = to + first * depth;
        const T *source = from + first * across;
        int64_t width = least(columns - first, PANEL), k = 0;
        for (; down == 1 && width == PANEL && k + SQUARE <= depth; k += SQUARE)
            for (int column = 0; column < PANEL; column += SQUARE)
                NAME(transpose)(panel + k * PANEL + column, source + k + column * across, across);
        for (; k < depth; k++) {
            EACH(v, 2) VECTORS(panel + k * PANEL)[v] = source[k * down] - (NAME(vector)){0};
            for (int column = 1; column < width; column++)
                panel[k * PANEL + column] = source[k * down + column * across];
        }
    }
}

/* Likewise the whole strips of a left that is stored by columns. */
static APART void NAME(pack_strips)(T *to, const T *from, int64_t across, int64_t depth, int64_t rows) {
    for (int64_t k = 0; k < depth; k++, to += TILE_ROWS, from += across)
        for (int64_t row = 0; row < rows; row += TILE_ROWS) {
            __builtin_prefetch(from + 16 * across + row);
            __builtin_memcpy(to + row * depth, from + row, TILE_ROWS * sizeof(T));
        }
}

/* An operand is packed if there is room for it, and else is read where it lies. A strip stays in
   the first cache while the panels pass by. */
static APART void NAME(multiply)(const pj_factors *b, void *panels, void *strips) {
    const T *left = b->left.data, *right = b->right.data;
    int64_t depth = b->depth, columns = b->columns;
    int64_t packed_rows = strips ? b->rows / TILE_ROWS * TILE_ROWS : 0;
    int64_t wide = least((columns + LANES - 1) / PANEL * PANEL, columns); /* all but a last vector */
    strip s = {.panels = right, .column_step = 1, .panel_pitch = b->right.row_stride,
               .result_pitch = b->result.row_stride, .depth = depth, .adds = b->adds};
    if (panels) {
        NAME(pack_panels)(panels, right, b->right.row_stride, b->right.column_stride, depth, columns);
        s.panels = panels, s.column_step = depth, s.panel_pitch = PANEL;
    }
    for (int64_t row = 0; row < b->rows; row += TILE_ROWS) {
        s.rows = least(b->rows - row, TILE_ROWS), s.result = (T *)b->result.data + row * s.result_pitch;
        if (row < packed_rows) {
            if (row % PACKED_ROWS == 0)
                NAME(pack_strips)(strips, left + row, b->left.column_stride, depth,
                                  least(packed_rows - row, PACKED_ROWS));
            s.left = (T *)strips + row % PACKED_ROWS * depth, s.down = 1, s.across = TILE_ROWS;
        } else {
            s.down = b->left.row_stride, s.across = b->left.column_stride, s.left = left + row * s.down;
        }
        if (wide) (s.rows > SHORT_ROWS ? NAME(full_tiles) : NAME(short_tiles))(&s, wide);
        if (wide < columns) NAME(narrow_tile)(&s, wide, columns);
    }
}

#undef LANES
#undef PANEL
#undef SQUARE
#undef VECTORS
#undef ZIPPED
#undef NAME
#undef T
