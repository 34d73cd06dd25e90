// Compiled once for each GPU that may have a twin, and never run. It uses as much of a GPU as needs no header: every
// kind of memory and number, atomics, calls, branches that part a wave, and more values than there are registers.

#define DEVICE __attribute__((device))
#define KERNEL extern "C" __attribute__((global))

typedef _Float16 half2 __attribute__((ext_vector_type(2)));
typedef float float4 __attribute__((ext_vector_type(4)));

DEVICE unsigned counter;
__attribute__((constant)) float weights[64];

DEVICE static unsigned lane() { return __builtin_amdgcn_workitem_id_x(); }

DEVICE __attribute__((noinline)) static long gcd(long a, long b) { return b ? gcd(b, a % b) : a; }
DEVICE __attribute__((noinline)) static long mix(long a, long b) { return a / (b | 1) ^ (a << (b & 63)); }

KERNEL void product(const float4 *left, const half2 *right, float *out, int steps) {
    __attribute__((shared)) float4 tile[256];
    float sums[72] = {};
    half2 packed = {};
    for (int step = 0; step < steps; step++) {
        tile[lane()] = left[step * 256 + lane()];
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
        __builtin_amdgcn_s_barrier();
#pragma unroll
        for (int index = 0; index < 72; index++) {
            const float4 row = tile[(lane() + index) & 255];
            const half2 column = right[step * 72 + index];
            sums[index] += row.x * column.x + row.y * column.y + row.z * weights[index & 63] - row.w;
            packed = packed * column + column;
        }
    }
#pragma unroll
    for (int index = 0; index < 72; index++) {
        out[index * 256 + lane()] = sums[index] * packed[index & 1];
    }
}

KERNEL void integers(const signed char *bytes, long *out, double *wide, float *sum, int count) {
    int on_stack[96];
    int dot = 0;
    for (int index = 0; index < 96; index++) {
        on_stack[index] = bytes[index * count] * index;
    }
    for (int index = 0; index < 4; index++) {
        dot += bytes[4 * lane() + index] * bytes[index];
    }
    long (*const chosen)(long, long) = lane() & 1 ? gcd : mix;
    out[lane()] = chosen(on_stack[(lane() + count) % 96], dot) + __builtin_amdgcn_ds_bpermute(4 * count, dot);
    if (dot > count) {
        wide[lane()] = __builtin_sqrt(wide[dot]) / wide[count] + __builtin_popcountl(out[dot]);
    }
    __atomic_fetch_add(&counter, __builtin_amdgcn_readfirstlane(dot), __ATOMIC_SEQ_CST);
    __atomic_fetch_max(out, out[count], __ATOMIC_RELAXED);
    __atomic_fetch_add(sum, 1.0f / dot, __ATOMIC_RELAXED);
}

#ifdef WITH_LIBRARIES
extern "C" {
DEVICE float __ocml_sin_f32(float);
DEVICE float __ocml_pow_f32(float, float);
DEVICE double __ocml_exp_f64(double);
DEVICE _Float16 __ocml_tanh_f16(_Float16);
DEVICE float __ockl_wfred_add_f32(float);
DEVICE unsigned long __ockl_get_global_id(unsigned);
DEVICE unsigned long __ockl_steadyctr_u64();
}

KERNEL void libraries(float *values, double *wide, _Float16 *narrow, unsigned long *time) {
    const unsigned long at = __ockl_get_global_id(0);
    values[at] = __ockl_wfred_add_f32(__ocml_pow_f32(__ocml_sin_f32(values[at]), values[0]));
    wide[at] = __ocml_exp_f64(wide[at]);
    narrow[at] = __ocml_tanh_f16(narrow[at]);
    time[at] = __ockl_steadyctr_u64();
}
#endif
