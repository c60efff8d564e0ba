//! What only the lattices have. `models` holds their plain forms to the definitions, and these tests hold the rest
//! to the plain forms.

mod derived;
mod faults;
mod large;
mod pairwise;
mod transducer;

use dioid_struct::{DType, Distribution, Key, Result, Tensor, vjp};
use testkit::{Rng, assert_close, bits, values};

fn integers(values: &[usize]) -> Tensor {
    Tensor::from_vec(values.iter().map(|&value| value as i64).collect::<Vec<_>>(), [values.len()])
        .unwrap()
}

/// `x [B, N, ..]` with `padding` past each row's length.
fn padded(x: &Tensor, lengths: &[usize], padding: f64) -> Result<Tensor> {
    let is_live = Tensor::arange(x.shape()[1])?.lt(integers(lengths).unsqueeze(1)?)?;
    is_live.reshape([&x.shape()[..2], &vec![1; x.rank() - 2]].concat())?.select(x, padding)
}

type Build<'a, M> = &'a dyn Fn(&[Tensor]) -> Result<M>;

/// Asserts that two ways to build a model from some `inputs` give the same quantities and gradients. The `plain` one
/// is built in f64.
fn assert_alike<M: Distribution>(
    inputs: &[Tensor],
    [derived, plain]: [Build<'_, M>; 2],
    tolerance: f64,
) -> Result<()> {
    let wide: Vec<_> = inputs.iter().map(|x| x.to_dtype(DType::F64)).collect::<Result<_>>()?;
    let samples = plain(&wide)?.sample(&Key::new(0), 2)?;
    let all = |build: Build<'_, M>, x: &[Tensor]| {
        let x: Vec<_> = x.iter().map(Tensor::tracked).collect();
        let halved: Vec<_> = x.iter().map(|x| x * 0.5).collect::<Result<_>>()?;
        let (model, mut all) = (build(&x)?, Vec::new());
        let results = [
            model.log_partition()?,
            model.best()?.score,
            model.topk(2)?.score,
            model.log_prob(&samples)?,
            model.marginals()?,
            model.entropy()?,
            model.kl(&build(&halved)?)?,
        ];
        for result in results {
            let cotangent =
                Rng::new(1).normal(result.shape(), 1.0, DType::F64).to_dtype(result.dtype())?;
            all.extend([result.clone()].into_iter().chain(vjp(&result, &cotangent, &x)?));
        }
        assert_eq!(bits(&model.best()?.indices), bits(&model.topk(1)?.indices));
        all.push(model.indicator(&samples.index(1, 0)?)?);
        Result::<_>::Ok(all)
    };
    for (got, want) in all(derived, inputs)?.iter().zip(all(plain, &wide)?) {
        assert_eq!((got.dtype(), got.shape()), (inputs[0].dtype(), want.shape()));
        assert_close(got, &values(&want), tolerance);
    }
    Ok(())
}
