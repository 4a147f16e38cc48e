/* The derivatives of `reprojection` in bundles.py, worked out by hand. */
#include <math.h>
#include <stdint.h>

static inline void block(const double *restrict camera, const double *restrict point, double weight,
                         const double *restrict seen, double (*restrict by_camera)[11],
                         double (*restrict by_point)[3], double *restrict by_weight) {
    const double *r = camera, focal = camera[6], k0 = camera[9], k1 = camera[10];
    double d[3] = {point[0] - camera[3], point[1] - camera[4], point[2] - camera[5]};
    double angle = sqrt(r[0] * r[0] + r[1] * r[1] + r[2] * r[2]), over = 1 / angle;
    double c = cos(angle), a = sin(angle) * over, b = (1 - c) * over * over;
    double cross[3] = {r[1] * d[2] - r[2] * d[1], r[2] * d[0] - r[0] * d[2], r[0] * d[1] - r[1] * d[0]};
    double along = r[0] * d[0] + r[1] * d[1] + r[2] * d[2], y[3], by_angle[3];
    for (int i = 0; i < 3; i++) {
        y[i] = c * d[i] + a * cross[i] + b * along * r[i];
        by_angle[i] = ((c - a) * cross[i] + (a - 2 * b) * along * r[i]) * over * over - a * d[i];
    }
    double depth = 1 / y[2], p[2] = {y[0] * depth, y[1] * depth}, square = p[0] * p[0] + p[1] * p[1];
    double stretch = 1 + square * (k0 + k1 * square), slope = 2 * (k0 + 2 * k1 * square);
    for (int row = 0; row < 2; row++) {
        double scale = weight * focal * depth, g[3]; /* the row's gradient in y */
        for (int i = 0; i < 2; i++) g[i] = scale * (slope * p[row] * p[i] + (i == row) * stretch);
        g[2] = -g[0] * p[0] - g[1] * p[1];
        double turned = g[0] * by_angle[0] + g[1] * by_angle[1] + g[2] * by_angle[2];
        double axial = g[0] * r[0] + g[1] * r[1] + g[2] * r[2];
        for (int i = 0; i < 3; i++) {
            int j = (i + 1) % 3, k = (i + 2) % 3;
            by_camera[row][i] =
                turned * r[i] + a * (d[j] * g[k] - d[k] * g[j]) + b * (along * g[i] + axial * d[i]);
            by_point[row][i] = c * g[i] + a * (g[j] * r[k] - g[k] * r[j]) + b * axial * r[i];
            by_camera[row][3 + i] = -by_point[row][i];
        }
        by_camera[row][6] = weight * p[row] * stretch;
        by_camera[row][7 + row] = weight;
        by_camera[row][8 - row] = 0;
        by_camera[row][9] = weight * focal * p[row] * square;
        by_camera[row][10] = by_camera[row][9] * square;
        by_weight[row] = focal * stretch * p[row] + camera[7 + row] - seen[row];
    }
}

void blocks(int64_t count, int threads, double (*cameras)[11], double (*points)[3], double *weights,
            double (*seen)[2], int64_t (*pairs)[2], double (*by_camera)[2][11],
            double (*by_point)[2][3], double (*by_weight)[2]) {
#pragma omp parallel for num_threads(threads)
    for (int64_t n = 0; n < count; n++)
        block(cameras[pairs[n][0]], points[pairs[n][1]], weights[n], seen[n], by_camera[n], by_point[n],
              by_weight[n]);
}
