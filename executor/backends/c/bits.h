/* Uniform random bits, integers and floats from a stream. The two usual generators are spelled out,
   which spares a call for each number; any other is asked through its `bitgen_t`. */
#include "streams.h"

#define PJ_SELDOM static __attribute__((noinline, unused))
/* Around a call that is any likelier, the compiler keeps the loop's floats in memory. */
#define PJ_RARELY(holds) __builtin_expect_with_probability(holds, 1, 0.001)

/* Matsumoto and Nishimura, "Mersenne Twister" (1998). */
PJ_INLINE uint32_t pj_twisted(uint32_t word, uint32_t next, uint32_t far) {
    uint32_t joined = (word & 0x80000000) | (next & 0x7fffffff);
    return far ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
}

PJ_SELDOM void pj_twist(uint32_t *words) {
    enum { N = PJ_TWISTER_WORDS, M = 397, EVEN = (N - M) & -16, LAST = N - 1 - ((M - 1) & 15) };
    for (int i = 0; i < EVEN; i++) words[i] = pj_twisted(words[i], words[i + 1], words[i + M]);
    for (int i = EVEN; i < N - M; i++) words[i] = pj_twisted(words[i], words[i + 1], words[i + M]);
    for (int i = N - M; i < LAST; i++) words[i] = pj_twisted(words[i], words[i + 1], words[i + M - N]);
    for (int i = LAST; i < N; i++) words[i] = pj_twisted(words[i], words[(i + 1) % N], words[i + M - N]);
}

/* It tempers all the words at once, which vectors can do, and gives the position of the next. */
PJ_SELDOM unsigned pj_temper(pj_stream *s) {
    unsigned position = *s->position;
    if (position >= PJ_TWISTER_WORDS) pj_twist(s->words), position = 0;
#pragma omp simd
    for (int i = 0; i < PJ_TWISTER_WORDS; i++) {
        uint32_t word = s->words[i];
        word ^= word >> 11;
        word ^= word << 7 & 0x9d2c5680;
        word ^= word << 15 & 0xefc60000;
        s->tempered[i] = word ^ word >> 18;
    }
    return s->ready = PJ_TWISTER_WORDS, position;
}

PJ_INLINE uint32_t pj_twister_word(pj_stream *s) {
    unsigned position = *s->position;
    if (PJ_RARELY(position >= s->ready)) position = pj_temper(s);
    *s->position = position + 1;
    return s->tempered[position];
}

PJ_INLINE double pj_twister_unit(pj_stream *s) {
    int64_t upper = pj_twister_word(s) >> 5, lower = pj_twister_word(s) >> 6;
    return (upper << 26 | lower) * 0x1p-53;
}

static __attribute__((unused)) uint32_t pj_next_twister_word(void *s) { return pj_twister_word(s); }
static __attribute__((unused)) double pj_next_twister_unit(void *s) { return pj_twister_unit(s); }
static __attribute__((unused)) uint64_t pj_next_twister_pair(void *s) {
    uint64_t upper = pj_twister_word(s);
    return upper << 32 | pj_twister_word(s);
}

/* What NumPy's routines draw from. A twister's own `bitgen_t` would leave the tempered words stale. */
#define PJ_BITS(s) \
    (s->kind == PJ_TWISTER ? &(pj_bits){s, pj_next_twister_pair, pj_next_twister_word, pj_next_twister_unit} : s->bits)

/* O'Neill, "PCG" (2014): XSL RR 128/64. */
#define PJ_WIDE(low, high) ((unsigned __int128)(high) << 64 | (low))
PJ_INLINE unsigned __int128 pj_pcg_next(const pj_pcg *pcg) {
    const uint64_t *state = pcg->counter->state, *increment = pcg->counter->increment;
    return PJ_WIDE(state[PJ_LOW_WORD], state[PJ_HIGH_WORD]) * PJ_WIDE(0x4385df649fccf645, 0x2360ed051fc65da4) +
           PJ_WIDE(increment[PJ_LOW_WORD], increment[PJ_HIGH_WORD]);
}

PJ_INLINE uint64_t pj_pcg_output(unsigned __int128 state) {
    uint64_t folded = (uint64_t)(state >> 64) ^ (uint64_t)state;
    unsigned turns = state >> 122;
    return folded >> turns | folded << (-turns & 63);
}

PJ_INLINE void pj_pcg_move(pj_pcg *pcg, unsigned __int128 state) {
    pcg->counter->state[PJ_LOW_WORD] = state, pcg->counter->state[PJ_HIGH_WORD] = state >> 64;
}

PJ_INLINE uint64_t pj_pcg_word(pj_pcg *pcg) {
    unsigned __int128 state = pj_pcg_next(pcg);
    return pj_pcg_move(pcg, state), pj_pcg_output(state);
}

/* It looks at the next word, and leaves that to NumPy's `routine` unless it falls within a layer. */
PJ_INLINE double pj_ziggurat(pj_stream *s, const pj_layer *layers, pj_split split, double (*routine)(pj_bits *)) {
    if (!PJ_RARELY(s->kind != PJ_PCG)) {
        unsigned __int128 state = pj_pcg_next(s->pcg);
        double number;
        if (!PJ_RARELY(!pj_is_in_layer(layers, split, pj_pcg_output(state), &number))) return pj_pcg_move(s->pcg, state), number;
    }
    return routine(PJ_BITS(s));
}

PJ_INLINE uint32_t pj_bits32(pj_stream *s) {
    if (s->kind == PJ_TWISTER) return pj_twister_word(s);
    if (PJ_RARELY(s->kind != PJ_PCG)) return s->bits->next_uint32(s->bits->state);
    if (!(s->pcg->has_half ^= 1)) return s->pcg->half;
    uint64_t word = pj_pcg_word(s->pcg);
    s->pcg->half = word >> 32;
    return word;
}

PJ_INLINE uint64_t pj_bits64(pj_stream *s) {
    return s->kind == PJ_TWISTER ? pj_next_twister_pair(s) : s->bits->next_uint64(s->bits->state);
}

/* From 0 up to, but not including, 1. */
PJ_INLINE double pj_unit(pj_stream *s) {
    if (s->kind == PJ_PCG) return (int64_t)(pj_pcg_word(s->pcg) >> 11) * 0x1p-53;
    return PJ_RARELY(s->kind != PJ_TWISTER) ? s->bits->next_double(s->bits->state) : pj_twister_unit(s);
}

/* Each of the next three gives an integer from 0 to `most`, in the way of one family of generators.
   This is Lemire's, from "Fast random integer generation in an interval" (2019). */
PJ_INLINE uint64_t pj_scaled_integer(pj_stream *s, uint64_t most) {
    uint64_t count = most + 1;
    if (!most) return 0;
    if (most <= UINT32_MAX)
        for (;;) {
            uint64_t product = pj_bits32(s) * count;
            uint32_t rest = product;
            if (__builtin_expect(rest >= count, 1) || rest >= (UINT32_MAX - most) % count) return product >> 32;
        }
    if (!count) return pj_bits64(s);
    for (;;) {
        unsigned __int128 product = (unsigned __int128)pj_bits64(s) * count;
        if ((uint64_t)product >= count || (uint64_t)product >= -count % count) return product >> 64;
    }
}

PJ_INLINE uint64_t pj_masked_integer(pj_stream *s, uint64_t most) {
    if (!most) return 0;
    uint64_t mask = UINT64_MAX >> __builtin_clzll(most), found;
    while (s->kind == PJ_TWISTER && most <= UINT32_MAX)
        if ((found = pj_twister_word(s) & mask) <= most) return found;
    for (;;)
        if ((found = (most <= UINT32_MAX ? pj_bits32(s) : pj_bits64(s)) & mask) <= most) return found;
}

PJ_INLINE uint64_t pj_python_bits(pj_stream *s, int count) {
    uint64_t first = pj_twister_word(s);
    return count <= 32 ? first >> (32 - count) : first | (uint64_t)(pj_twister_word(s) >> (64 - count)) << 32;
}

PJ_INLINE uint64_t pj_python_integer(pj_stream *s, uint64_t most) {
    int count = 64 - __builtin_clzll(most + 1);
    for (uint64_t found;;)
        if ((found = pj_python_bits(s, count)) <= most) return found;
}
