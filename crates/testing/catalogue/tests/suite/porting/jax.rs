//! JAX.

use dioid::conv::ConvTranspose2d;
use dioid::flow::AssociativeScan;

use super::{agrees, amax, differs, shared_maximum};

#[test]
fn ties_and_kinks() {
    differs("jax max", |[x]| x.max(1));
    agrees("jax max", |[x]| amax(x, 1));
    differs("jax maximum", |[a, b]| a.maximum(b));
    agrees("jax maximum", |[a, b]| shared_maximum(a, b));
    differs("jax abs", |[x]| x.abs());
    agrees("jax abs", |[x]| x.ge(0)?.select(x, x.neg()?));
    differs("jax clip", |[x]| x.clamp(-1.0, 1.0));
    agrees("jax clip", |[x]| {
        let floor = (x.zeros_like() - 1)?;
        shared_maximum(&shared_maximum(x, &floor)?.neg()?, &floor)?.neg()
    });
}

#[test]
fn a_reverse_scan_has_its_order_of_operands() {
    agrees("jax reverse associative_scan", |[x]| {
        AssociativeScan::new().reverse(true).run(x, |a, b| a.matmul(&b))
    });
}

#[test]
fn the_transpose_of_a_same_convolution() {
    agrees("jax transpose of SAME", |[x, kernel]| {
        let options = ConvTranspose2d::new().stride([2, 3]).same_upper().output_size([5, 11]);
        let y = options.apply(&x.permute([0, 3, 1, 2])?, &kernel.permute([3, 2, 0, 1])?)?;
        y.permute([0, 2, 3, 1])
    });
}
