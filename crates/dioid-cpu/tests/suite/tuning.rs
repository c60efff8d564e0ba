//! The sizes that kernels plan for.

use dioid_cpu::tuning::usable_caches;

#[test]
fn unknown_and_extreme_caches_get_usable_sizes() {
    assert_eq!(usable_caches([0, 0]), [32 << 10, 512 << 10]);
    assert_eq!(usable_caches([1, 1]), [32 << 10, 256 << 10]);
    assert_eq!(usable_caches([48 << 10, 1 << 30]), [48 << 10, 1 << 20]);
}
