// PTX: crates/dioid-tensor/ptx
// Copying, converting and picking elements. What only moves them sees integers of their size.
#include "map.cuh"

constexpr int WAYS = 4;

KERNEL copy(BY_VALUE Walk walk) {
    for_places<2, WAYS>(walk, [&](const auto& places) {
        i64 values[WAYS];
        places.template load<integer>(1, values);
        places.template store<integer>(values);
    });
}

// A copy whose output runs along axis 0 and whose input along axis 1, through tiles of 32 by 32.
KERNEL transpose(BY_VALUE Walk walk, i64 tiles) {
    __shared__ i64 tile[32][33];
    const Operand &to = walk.operands[0], &from = walk.operands[1];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    FOR_BLOCKS(block, tiles) {
        i64 rest = block, source = 0, target = 0;
        i64 col = 32 * take_digit(rest, div_ceil(walk.sizes[0], 32));
        i64 row = 32 * take_digit(rest, div_ceil(walk.sizes[1], 32));
        NO_UNROLL for (int axis = 2; axis < walk.rank; axis++) {
            i64 steps = take_digit(rest, walk.sizes[axis]);
            source += steps * from.strides[axis], target += steps * to.strides[axis];
        }
        with_type<integer>(from.kind, [&](auto like) {
            auto data = reinterpret_cast<const decltype(like)*>(from.data) + source + row + lane;
            UNROLL for (int i = warp; i < warp + 32; i += 8) {
                if (col + i < walk.sizes[0] && row + lane < walk.sizes[1]) tile[i][lane] = data[(col + i) * from.strides[0]];
            }
        });
        __syncthreads();
        with_type<integer>(to.kind, [&](auto like) {
            auto data = reinterpret_cast<decltype(like)*>(to.data) + target + col + lane;
            UNROLL for (int i = warp; i < warp + 32; i += 8) {
                if (row + i < walk.sizes[1] && col + lane < walk.sizes[0]) data[(row + i) * to.strides[1]] = tile[lane][i];
            }
        });
        __syncthreads();
    }
}

KERNEL select(BY_VALUE Walk walk) {
    for_places<4, WAYS>(walk, [&](const auto& places) {
        i64 mask[WAYS], yes[WAYS], no[WAYS];
        places.template load<u8>(1, mask);
        places.template load<integer>(2, yes);
        places.template load<integer>(3, no);
        EACH_WAY yes[way] = mask[way] ? yes[way] : no[way];
        places.template store<integer>(yes);
    });
}

// Operand 2 holds indices, each a number of `stride`s into operand 1. One that is not below `len`, which is not 0,
// gives the bits of `missing`.
KERNEL gather(BY_VALUE Walk walk, i64 stride, u64 len, i64 missing) {
    for_places<3, WAYS>(walk, [&](auto places) {
        i64 indices[WAYS], values[WAYS];
        places.template load<i64>(2, indices);
        EACH_WAY places.at[1][way] += u64(indices[way]) < len ? indices[way] * stride : 0;
        places.template load<integer>(1, values);
        EACH_WAY values[way] = u64(indices[way]) < len ? values[way] : missing;
        places.template store<integer>(values);
    });
}

template <class T> INLINE void cast(const Walk& walk) {
    for_places<2, WAYS>(walk, [&](const auto& places) {
        Wide<T> values[WAYS];
        places.template load<T>(1, values);
        switch (walk.operands[0].kind) {
            case F32: return places.template store<f32>(values);
            case F64: return places.template store<f64>(values);
            case F16: return places.template store<f16>(values);
            case BF16: return places.template store<bf16>(values);
            case BOOL: return places.template store<bool>(values);
            default: return places.template store<integer>(values);
        }
    });
}

#define CAST(T) KERNEL cast_##T(BY_VALUE Walk walk) { cast<T>(walk); }
FOR_CLASSES(CAST)
