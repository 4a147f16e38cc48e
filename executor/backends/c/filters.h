/* The routines of pijit/ops/primitives/filters.py, on float64 signals. */

enum { PJ_MOST_POLES = 10 };

PJ_ROUTINE(pj_feedback) {
    int64_t count = arrays[1].shape[0], stride = arrays[0].strides[0];
    if (dtype != 'd' || ndim != 1 || count < 2 || count > PJ_MOST_POLES + 1) return 0;
    const char *x = arrays[0].data, *a = arrays[1].data;
    double *y = arrays[2].data, weights[PJ_MOST_POLES + 1], scale = 1 / *(const double *)a, last = 0;
    for (int64_t k = 1; k < count; k++)
        weights[k] = -scale * *(const double *)(a + k * arrays[1].strides[0]);
    for (int64_t t = 0; t < arrays[0].shape[0]; t++) {
        double sum = scale * *(const double *)(x + t * stride);
        for (int64_t k = t < count ? t : count - 1; k > 1; k--)
            sum = PJ_FMA(weights[k], y[t - k], sum);
        y[t] = last = PJ_FMA(weights[1], last, sum); /* only this term waits for the step before */
    }
    return 1;
}

/* A section is b0, b1, b2, 1, a1, a2. Four run in the lanes of a vector. Each is PJ_LAG samples
   behind the one before it, so it never waits for its input. A sweep thus overruns the signal by
   PJ_OVERRUN, where either the states or the cotangents are zero. */
enum { PJ_LAG = 8, PJ_OVERRUN = 3 * PJ_LAG };
typedef double pj_four __attribute__((vector_size(32), aligned(8), may_alias));

/* Loads the sections from `first` on. Lanes that are left over pass their input on. */
PJ_HELPER void pj_load_sections(const pj_array *sos, int64_t first, pj_four *c) {
    for (int64_t lane = 0, row = first; lane < 4; lane++, row++)
        for (int j = 0; j < 6; j++) {
            int64_t offset = row * sos->strides[0] + j * sos->strides[1];
            c[j][lane] = row < sos->shape[0] ? *(double *)((char *)sos->data + offset) : j % 3 == 0;
        }
}

PJ_HELPER void pj_load_signal(const pj_array *rows, int64_t row, double *signal) {
    const char *from = (const char *)rows->data + row * rows->strides[0];
    int64_t length = rows->shape[1], stride = rows->strides[1];
    for (int64_t t = 0; t < length; t++) signal[t] = *(const double *)(from + t * stride);
    for (int64_t t = 0; t < PJ_OVERRUN; t++) signal[-1 - t] = signal[length + t] = 0;
}

/* Filters `signal` in place. `states` gets each section's input over its denominator. */
PJ_HELPER void pj_sections_forward(const pj_four *restrict c, int64_t steps,
                                   double *restrict signal, pj_four *restrict states) {
    pj_four outputs[PJ_LAG] = {{0}}, last = {0}, older = {0};
    states[-1] = states[-2] = last;
    for (int64_t t = 0; t < steps; t++) {
        pj_four *held = outputs + (t & (PJ_LAG - 1)), passed = *held;
        pj_four input = {signal[t], passed[0], passed[1], passed[2]};
        pj_four state = states[t] = input - c[5] * older - c[4] * last;
        pj_four output = *held = c[2] * older + c[1] * last + c[0] * state;
        signal[t - PJ_OVERRUN] = output[3];
        older = last, last = state;
    }
}

/* Turns the output's cotangent into the input's, in place, and gives the sections' gradients. */
PJ_HELPER void pj_sections_backward(const pj_four *restrict c, int64_t steps,
                                    double *restrict cotangent, const pj_four *restrict states,
                                    pj_four *restrict gradient) {
    pj_four inputs[PJ_LAG] = {{0}}, sums[6] = {{0}};
    pj_four next = {0}, after = {0}, made_next = {0}, made_after = {0};
    for (int64_t t = steps - 1; t >= 0; t--) {
        pj_four *held = inputs + (t & (PJ_LAG - 1)), passed = *held;
        pj_four given = {passed[1], passed[2], passed[3], cotangent[t - PJ_OVERRUN]};
        pj_four drive = c[2] * after + c[1] * next + c[0] * given;
        pj_four made = *held = drive - c[5] * made_after - c[4] * made_next;
        cotangent[t] = made[0];
        sums[0] += given * states[t], sums[3] -= made * states[t];
        sums[1] += given * states[t - 1], sums[4] -= made * states[t - 1];
        sums[2] += given * states[t - 2], sums[5] -= made * states[t - 2];
        after = next, next = given, made_after = made_next, made_next = made;
    }
    gradient[0] = sums[0], gradient[1] = sums[1], gradient[2] = sums[2];
    gradient[3] = sums[3], gradient[4] = sums[4], gradient[5] = sums[5];
}

/* It declines a result that is not finite, as that may come of the overrun alone. */
PJ_ROUTINE(pj_section_gradient) {
    const pj_array *signals = arrays, *cotangents = arrays + 1, *sos = arrays + 2;
    int64_t steps = signals->shape[1] + PJ_OVERRUN, pitch = steps + 2;
    int64_t count = sos->shape[0], groups = (count + 3) / 4;
    double bytes = sizeof(double) * (4.0 * groups * pitch + PJ_OVERRUN + steps);
    pj_four *memory = dtype == 'd' ? rt->allocate(bytes) : 0, c[6], found[6];
    if (!memory) return 0;
    double *signal = (double *)(memory + groups * pitch) + PJ_OVERRUN, *gradient = arrays[3].data;
    for (int64_t k = 0; k < 6 * count; k++) gradient[k] = 0;
    for (int64_t row = 0; row < signals->shape[0]; row++) {
        pj_load_signal(signals, row, signal);
        for (int64_t group = 0; group < groups; group++) {
            pj_load_sections(sos, 4 * group, c);
            pj_sections_forward(c, steps, signal, memory + group * pitch + 2);
        }
        pj_load_signal(cotangents, row, signal);
        for (int64_t group = groups - 1; group >= 0; group--) {
            pj_load_sections(sos, 4 * group, c);
            pj_sections_backward(c, steps, signal, memory + group * pitch + 2, found);
            for (int64_t k = 4 * group; k < count && k < 4 * group + 4; k++)
                for (int j = 0; j < 6; j++) gradient[6 * k + j] += found[j][k % 4];
        }
    }
    rt->release(memory);
    return pj_all_finite(gradient, 6 * count);
}
