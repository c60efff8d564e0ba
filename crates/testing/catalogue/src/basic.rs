//! The methods of tensors and keys, and the optimisers.

use dioid::optim::{AdamW, Optimiser, Sgd, clip_by_norm, clip_by_value};
use dioid::{Axis, DType, Key, Result, Tensor, Tree, grad};

use crate::arguments::Arguments;
use crate::arguments::Kind::{Bool, Positive, Real};
use crate::operator::{Operator, operators};

/// Operators named after the methods that they call.
macro_rules! methods {
    ($a:ident; $receiver:expr, $arguments:tt; $($method:ident)+) => {
        operators![$a; $(stringify!($method) => $receiver.$method $arguments?,)+]
    };
}

pub fn all() -> Vec<Operator> {
    let families = [
        methods!(a; a.tensor("m n", Real)?, (); neg abs exp expm1 square recip sin cos tanh sigmoid relu sign floor ceil round),
        methods!(a; a.tensor("m n", Positive)?, (); log log1p sqrt),
        methods!(a; a.real("m n")?, (); is_nan is_finite sum_all mean_all max_all min_all contiguous),
        methods!(a; a.real("m n")?, (a.real("n")?); add sub mul div maximum minimum eq ne lt le gt ge),
        methods!(a; a.tensor("m n", Bool)?, (a.tensor("m 1", Bool)?); and or),
        methods!(a; a.real("m n")?, (a.signed(-1)); sum mean max min argmax argmin logsumexp softmax log_softmax),
        methods!(a; a.real("m 1 n")?, (a.signed(1)); squeeze unsqueeze),
        methods!(a; a.real("m n")?, (a.signed(0)); flip unbind cumsum argsort),
        others(),
        makers(),
        training(),
    ];
    families.into_iter().flatten().collect()
}

fn others() -> Vec<Operator> {
    operators![a;
        "not" => a.tensor("m n", Bool)?.not()?,
        "powf" => a.tensor("m n", Positive)?.powf(a.number(1.5))?,
        "clamp" => a.real("m n")?.clamp(a.number(-0.5), a.number(0.7))?,
        "select" => a.tensor("m 1", Bool)?.select(a.real("m n")?, a.real("n")?)?,
        "to_dtype" => a.real("m n")?.to_dtype(DType::I32)?,
        "sum with keepdim" => a.real("m n")?.sum(Axis::keepdim(a.signed(0)))?,
        "sum_to" => a.real("b m n")?.sum_to(a.shape("m 1"))?,
        "matmul" => a.real("b m k")?.matmul(&a.real("k n")?)?,
        "reshape" => a.real("b m n")?.reshape(a.shape("m bn"))?,
        "broadcast_to" => a.real("m 1")?.broadcast_to(a.shape("b m n"))?,
        "permute" => a.real("b m n")?.permute([2, 0, 1].map(|axis| a.count(axis)))?,
        "transpose" => a.real("b m n")?.transpose(a.signed(0), a.signed(-1))?,
        "slice" => a.real("m n")?.slice(a.signed(1), a.count(1)..a.count(3))?,
        "slice_step" => a.real("m n")?.slice_step(a.signed(1), a.count(1)..=a.count(4), a.count(2))?,
        "index" => a.real("m n")?.index(a.signed(1), a.count(2))?,
        "diagonal" => a.real("b m n")?.diagonal(a.signed(1), a.signed(1), a.signed(-1))?,
        "pad" => a.real("m n")?.pad(a.signed(1), a.count(1), a.count(2), a.number(0.5))?,
        "concat" => Tensor::concat(&[a.real("m n")?, a.real("k n")?], a.signed(0))?,
        "stack" => Tensor::stack(&[a.real("m n")?, a.real("m n")?], a.signed(1))?,
        "take" => a.real("m n")?.take(a.signed(0), &a.below("k", "m")?)?,
        "gather" => a.real("m n")?.gather(a.signed(1), &a.below("m k", "n")?)?,
        "index_add" => a.real("m n")?.index_add(a.signed(0), &a.below("k", "m")?, &a.real("k n")?)?,
        "scatter_add" => a.real("m n")?.scatter_add(a.signed(1), &a.below("m k", "n")?, &a.real("m k")?)?,
        "grad" => {
            let x = a.real("m n")?;
            grad(&x.tanh()?.sum_all()?, &x)?
        },
    ]
}

fn makers() -> Vec<Operator> {
    operators![a;
        "zeros" => Tensor::zeros(a.shape("m n"), DType::F64)?,
        "ones" => Tensor::ones(a.shape("m n"), DType::I8)?,
        "full" => Tensor::full(a.shape("m n"), a.number(2.5))?,
        "arange" => Tensor::arange(a.count(5))?,
        "from_vec" => Tensor::from_vec(vec![1i64, 2, 3, 4, 5, 6], [a.count(2), a.count(3)])?,
        "random uniform" => Key::new(1).split(a.count(2))?.uniform(a.shape("m n"), DType::F32)?,
        "random normal" => Key::new(1).split(3)?.index(a.count(2))?.normal(a.shape("m n"), DType::F64)?,
        "random integers" => Key::new(1).integers(a.shape("m n"), -3..a.count(4) as i64)?,
        "random permutation" => Key::new(1).fold_in(a.below("b", "n")?)?.permutation(a.shape("n")[0])?,
    ]
}

/// The parameters after two steps with one gradient.
fn two_steps(
    a: &mut dyn Arguments,
    start: impl Fn(&Tensor) -> Result<Optimiser>,
) -> Result<Tensor> {
    let (parameters, gradients) = (a.real("m n")?, a.real("m n")?);
    let mut optimiser = start(&parameters)?;
    let parameters = optimiser.step(&parameters, &gradients)?;
    optimiser.load_state(&optimiser.state())?;
    Ok(optimiser.step(&parameters, &gradients)?.detach())
}

fn training() -> Vec<Operator> {
    operators![a;
        "sgd" => {
            let options = Sgd::new().learning_rate(a.number(0.1)).momentum(a.number(0.9)).weight_decay(a.number(0.01));
            two_steps(a, |parameters| options.clone().nesterov(true).init(parameters))?
        },
        "adamw" => {
            let options = AdamW::new().learning_rate(a.number(0.1)).betas(a.number(0.8), a.number(0.9)).epsilon(a.number(1e-3));
            two_steps(a, |parameters| options.init(parameters))?
        },
        "clip_by_norm" => clip_by_norm(&[a.real("m n")?, a.real("k")?], a.number(1.5))?.gradients.detach(),
        "clip_by_value" => clip_by_value(&a.real("m n")?, a.number(0.5))?,
    ]
}
