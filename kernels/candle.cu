// PTX: crates/testing/candle-cuda/cudaforge/ptx
// Stand-ins for the kernels that candle launches around a call in f32. The host gives each element a thread.

using usize = unsigned long long;

static usize element() { return blockIdx.x * usize(blockDim.x) + threadIdx.x; }

// Where an element of an operand lies. `layout` is the shape and then each operand's strides, or null if all are
// contiguous.
static usize place(usize at, usize rank, const usize* layout, usize operand) {
    if (!layout) return at;
    usize offset = 0;
    for (usize axis = rank; axis-- > 0; at /= layout[axis]) offset += at % layout[axis] * layout[(operand + 1) * rank + axis];
    return offset;
}

extern "C" __global__ void const_set_f32(usize len, usize rank, const usize* layout, float value, float* y) {
    if (usize at = element(); at < len) y[place(at, rank, layout, 0)] = value;
}

extern "C" __global__ void badd_f32(usize len, usize rank, const usize* layout, const float* a, const float* b, float* y) {
    if (usize at = element(); at < len) y[at] = a[place(at, rank, layout, 0)] + b[place(at, rank, layout, 1)];
}

extern "C" __global__ void cast_u32_i64(usize len, usize rank, const usize* layout, const unsigned* x, long long* y) {
    if (usize at = element(); at < len) y[at] = x[place(at, rank, layout, 0)];
}

extern "C" __global__ void copy2d_f32(const float* x, float* y, unsigned rows, unsigned cols, unsigned x_stride, unsigned y_stride) {
    if (usize at = element(); at < rows * cols) y[at / cols * y_stride + at % cols] = x[at / cols * x_stride + at % cols];
}
