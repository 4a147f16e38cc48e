/* A random generator as a kernel draws from it: in its own memory, while `streams.c` keeps other
   threads away. `pijit/_support/generators.py` checks the layouts. */
#ifndef PIJIT_STREAMS_H
#define PIJIT_STREAMS_H

#include "runtime.h"

/* NumPy's `bitgen_t`, which every bit generator has. */
typedef struct {
    void *state;
    uint64_t (*next_uint64)(void *state);
    uint32_t (*next_uint32)(void *state);
    double (*next_double)(void *state);
} pj_bits;

typedef struct {
    struct { uint64_t state[2], increment[2]; } *counter; /* of 128 bits each */
    int has_half;
    uint32_t half; /* the upper bits of the last word, if only the lower ones were wanted */
} pj_pcg;

/* Gaussian numbers come in pairs, and the second waits here. */
typedef struct {
    int is_there;
    double value;
} pj_spare;

/* The routines of NumPy's C API for a `Generator`, each less its prefix `random_`. */
#define PJ_NUMPY_ROUTINES(X) \
    X(double, standard_normal) X(double, standard_exponential) X(double, standard_cauchy) \
    X(float, standard_normal_f) X(float, standard_exponential_f) \
    X(double, standard_gamma, double) X(double, standard_t, double) X(double, chisquare, double) \
    X(double, pareto, double) X(double, weibull, double) X(double, power, double) \
    X(double, rayleigh, double) X(double, beta, double, double) X(double, f, double, double) \
    X(double, laplace, double, double) X(double, logistic, double, double) \
    X(double, gumbel, double, double) X(double, wald, double, double) \
    X(double, vonmises, double, double) X(double, triangular, double, double, double) \
    X(int64_t, poisson, double) X(int64_t, geometric, double) X(int64_t, zipf, double) \
    X(int64_t, negative_binomial, double, double) X(int64_t, binomial, double, int64_t, void *) \
    X(void, multinomial, int64_t, int64_t *, const double *, int64_t, void *)
#define PJ_NUMPY_FIELD(type, name, ...) type (*name)(pj_bits *, ##__VA_ARGS__);

/* Marsaglia and Tsang's ziggurat (2000) splits a word into a layer and a length. It nearly always
   finds the length below the layer's limit, and then gives it times the layer's width. */
typedef struct { uint64_t limit; double width; } pj_layer;
typedef struct { int layer_at, length_at, length_bits, sign_at; } pj_split; /* in a word; no sign is at 0 */
enum { PJ_LAYERS = 256 };
#define PJ_NORMAL_SPLIT ((pj_split){0, 9, 52, 8})
#define PJ_EXPONENTIAL_SPLIT ((pj_split){3, 11, 53, 0})

/* Gives 0 if the word needs the rest of the ziggurat. */
static inline __attribute__((always_inline)) _Bool pj_is_in_layer(const pj_layer *layers, pj_split split, uint64_t word, double *number) {
    const pj_layer *layer = &layers[word >> split.layer_at & (PJ_LAYERS - 1)];
    uint64_t length = word >> split.length_at & (((uint64_t)1 << split.length_bits) - 1);
    union { double value; uint64_t bits; } found = {(int64_t)length * layer->width};
    if (split.sign_at) found.bits ^= word >> split.sign_at << 63;
    return *number = found.value, length < layer->limit;
}

typedef struct {
    PJ_NUMPY_ROUTINES(PJ_NUMPY_FIELD)
    pj_layer normal_layers[PJ_LAYERS], exponential_layers[PJ_LAYERS];
} pj_numpy;

enum { PJ_MOST_STREAMS = 64 }; /* as in tracer/models/streams.py */
enum { PJ_TWISTER_WORDS = 624 };

typedef struct pj_stream {
    enum { PJ_TWISTER, PJ_PCG, PJ_OTHER_BITS } kind;
    int64_t draws; /* the calls that native code has made in Python's place */
    uint32_t *words; /* of a twister */
    int *position;   /* among them */
    uint64_t ready;  /* how many of them are tempered: none or all */
    pj_pcg *pcg;
    pj_bits *bits; /* null for Python's own generator */
    pj_spare *spare;
    const pj_numpy *numpy;
    struct { int64_t n; double p, of_none; } inversion; /* the latest binomial's chance of 0 */
    int64_t binomial[32]; /* room for NumPy's `binomial_t` */
    uint32_t tempered[PJ_TWISTER_WORDS];
} pj_stream;

#endif
