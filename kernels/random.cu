// PTX: crates/dioid-tensor/ptx
// The generator of `dioid-tensor/src/random.rs`: Philox 4x32 with ten rounds.
#include "map.cuh"
#include "sorted.cuh"

enum Stream { UNIFORM, NORMAL, SPLIT, FOLD_IN, PERMUTATION };

INLINE ulonglong2 philox(u64 key, u64 index, u32 stream) {
    u32 k0 = key, k1 = key >> 32, c0 = index, c1 = index >> 32, c2 = stream, c3 = 0;
    UNROLL for (int round = 0; round < 10; round++) {
        u64 first = u64(c0) * 0xD2511F53u, second = u64(c2) * 0xCD9E8D57u;
        c0 = u32(second >> 32) ^ c1 ^ k0, c1 = second, c2 = u32(first >> 32) ^ c3 ^ k1, c3 = first;
        k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
    }
    return {c0 | u64(c1) << 32, c2 | u64(c3) << 32};
}

INLINE f64 fraction(u64 word, int digits) { return f64(word >> (64 - digits)) / f64(1ull << digits); }

// `size` values for each key, two to a thread.
template <class T> INLINE void draw(const u64* keys, i64 count, i64 size, int stream, T* out) {
    constexpr int digits = same<T, f64> ? 53 : same<T, f32> ? 24 : same<T, f16> ? 11 : 8;
    FOR_THREADS(thread, count * div_ceil(size, 2)) {
        i64 key = thread, pair = take_digit(key, div_ceil(size, 2));
        ulonglong2 words = philox(keys[key], pair, stream);
        auto put = [&](auto first, auto second) {
            out[key * size + 2 * pair] = convert<T>(first);
            if (2 * pair + 1 < size) out[key * size + 2 * pair + 1] = convert<T>(second);
        };
        if constexpr (same<T, i64>) {
            put(i64(words.x), i64(words.y));
        } else if (stream == UNIFORM) {
            put(fraction(words.x, digits), fraction(words.y, digits));
        } else {
            f64 radius = sqrt(-2 * log(1 - fraction(words.x, 53))), sine, cosine;
            sincospi(2 * fraction(words.y, 53), &sine, &cosine);
            put(radius * cosine, radius * sine);
        }
    }
}

#define DRAW(name, T) \
    KERNEL draw_##name(const u64* keys, i64 count, i64 size, int stream, T* out) { draw(keys, count, size, stream, out); }
#define DRAW_FLOATS(T) DRAW(T, T)
FOR_FLOATS(DRAW_FLOATS)
DRAW(integer, i64)

// The CPU shuffles from the inside out: step i draws a place j(i) ≤ i, moves what is there to i, and puts i there.
INLINE i64 place_of_step(u64 key, i64 step) {
    ulonglong2 words = philox(key, step >> 1, PERMUTATION);
    return __umul64hi(step & 1 ? words.y : words.x, step + 1);
}

KERNEL draw_places(const u64* keys, i64 count, i64 size, i64* out) {
    FOR_THREADS(thread, count * size) {
        i64 key = thread, step = take_digit(key, size);
        out[thread] = place_of_step(keys[key], step);
    }
}

// That shuffle's result, from its steps sorted by their places. Before step t, a place p < t holds
//
//     held(p, t) = the last i < t with j(i) = p, or if there is none, held(j(p), p)
//
// so each element is found alone. The place is uniform below the last one, so the recursion ends in about log(size) rounds at most.
KERNEL shuffled(const u64* keys, BY_VALUE Sorted steps, i64* out) {
    FOR_THREADS(thread, steps.lines * steps.count) {
        i64 key = thread, place = take_digit(key, steps.count), before = steps.count;
        const u64* words = steps.words + key * steps.count;
        NO_UNROLL while (true) {
            i64 below = count_below(words, steps.count, 1ll << steps.shift, (u64(place) << steps.shift) + before);
            if (below > 0 && steps.index(words[below - 1]) == place) {
                out[thread] = steps.position(words[below - 1]);
                break;
            }
            before = place, place = place_of_step(keys[key], place);
        }
    }
}

KERNEL fold_in(BY_VALUE Walk walk) {
    for_places<3, 1>(walk, [&](const auto& places) {
        i64 key[1], step[1];
        places.template load<i64>(1, key);
        places.template load<i64>(2, step);
        key[0] = philox(key[0], step[0], FOLD_IN).x;
        places.template store<i64>(key);
    });
}

// The uniform numbers that a key has at some indices.
KERNEL uniform_at(BY_VALUE Walk walk) {
    for_places<3, 1>(walk, [&](const auto& places) {
        i64 key[1], index[1];
        places.template load<i64>(1, key);
        places.template load<i64>(2, index);
        ulonglong2 words = philox(key[0], index[0] >> 1, UNIFORM);
        f64 uniform[1] = {fraction(index[0] & 1 ? words.y : words.x, 53)};
        places.template store<f64>(uniform);
    });
}
