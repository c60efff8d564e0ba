//! Random numbers from an explicit key.

mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;

use std::ops::Range;

use self::cpu::Stream;
pub use self::cpu::{philox, uniform_at};
use crate::layout::Dims;
use crate::op::batch::{BatchContext, Batched, move_axis};
use crate::op::{ForwardContext, Planning, ShapeContext, hooks};
use crate::{DType, DynTree, Op, Operand, Result, Tensor, Tree, bail};

/// The source of random numbers, or a batch of such sources.
///
/// A draw depends on the key and on its own row-major index, and on nothing else: not the platform,
/// the threads or earlier draws. So use each key once, and [`split`](Self::split) it for more.
/// The generator is Philox4x32-10, which is not for secrets. A key is a [`Tree`] with one i64 leaf.
///
/// ```
/// use dioid_tensor::{DType, Key};
///
/// let keys = Key::new(7).split(2)?;
/// let weight = keys.index(0)?.normal([3, 4], DType::F32)?;
/// let again = keys.index(0)?.normal([3, 4], DType::F32)?;
/// assert_eq!(weight.to_vec::<f32>()?, again.to_vec::<f32>()?);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Key(Tensor);

/// A batch of keys gives one result a key, with the batch's axes first.
impl Key {
    /// The key of a seed.
    pub fn new(seed: u64) -> Self {
        Self(Tensor::scalar(seed as i64))
    }

    /// The shape of the batch; `[]` for one key.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Refuses a batch of keys, on behalf of `op`.
    #[doc(hidden)]
    pub fn check_single(&self, op: &str) -> Result<()> {
        if !self.shape().is_empty() {
            bail!(Shape, op, "key has shape {:?}, but must be a single key", self.shape());
        }
        Ok(())
    }

    /// A batch of `count` independent keys, one for each step or slice of a loop.
    ///
    /// A batch of keys gains a last axis of size `count`.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Key};
    /// let keys = Key::new(7).split(4)?;
    /// assert_eq!(keys.uniform([3], DType::F32)?.shape(), [4, 3]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large to allocate.
    pub fn split(&self, count: usize) -> Result<Self> {
        self.draw(Stream::Split, &[count], DType::I64).map(Self)
    }

    /// One index of a batch's first axis, which is dropped.
    ///
    /// # Errors
    /// If the key is not a batch, or `index` is out of range.
    pub fn index(&self, index: usize) -> Result<Self> {
        if self.shape().is_empty() {
            bail!(Shape, "Key::index", "this is a single key, of shape []; `split` makes a batch");
        }
        self.0.index(0, index).map(Self).map_err(|error| error.renamed("Key::index"))
    }

    /// An independent key for an integer `step`, or for each element of an i64 tensor.
    ///
    /// The result's shape is the batch's, followed by that of `step`.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Key, Tensor};
    /// let key = Key::new(7);
    /// let draw = |step: usize| key.fold_in(step)?.uniform([], DType::F64)?.item::<f64>();
    /// assert_ne!(draw(0)?, draw(1)?);
    /// assert_eq!(key.fold_in(Tensor::arange(5)?)?.shape(), [5]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `step` is a tensor that holds no integers, a number that does not fit i64, or an `Err`.
    pub fn fold_in(&self, step: impl Operand) -> Result<Self> {
        let step = step.value()?.tensor("fold_in", DType::I64, self.0.device())?;
        if !step.dtype().is_integer() {
            bail!(DType, "fold_in", "step is {}, not an integer", step.dtype());
        }
        Tensor::apply(FoldIn, &[&self.0, &step.to_dtype(DType::I64)?]).map(Self)
    }

    /// Numbers spread evenly over `[0, 1)`, in `shape` for each key.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Key};
    /// let x = Key::new(7).uniform([100], DType::F32)?;
    /// assert!(x.to_vec::<f32>()?.iter().all(|x| (0.0..1.0).contains(x)));
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `dtype` is not a float, or the result is too large to allocate.
    pub fn uniform(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        self.draw(Stream::Uniform, shape.as_ref(), dtype)
    }

    /// Normal numbers of mean 0 and variance 1, in `shape` for each key.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Key};
    /// let x = Key::new(7).normal([10_000], DType::F32)?;
    /// assert!((x.square()?.mean_all()?.item::<f32>()? - 1.0).abs() < 0.1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`uniform`](Self::uniform).
    pub fn normal(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        self.draw(Stream::Normal, shape.as_ref(), dtype)
    }

    /// The i64 numbers `0..len`, shuffled, in shape `[len]` for each key.
    ///
    /// ```
    /// # use dioid_tensor::Key;
    /// let mut order = Key::new(7).permutation(4)?.to_vec::<i64>()?;
    /// order.sort();
    /// assert_eq!(order, [0, 1, 2, 3]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large to allocate.
    pub fn permutation(&self, len: usize) -> Result<Tensor> {
        self.draw(Stream::Permutation, &[len], DType::I64)
    }

    /// Uniform i64 from `range`, of shape `[self.shape(), shape]`. They are `uniform`'s f64 draws,
    /// scaled and rounded down.
    ///
    /// ```
    /// let dice = dioid_tensor::Key::new(0).integers([100], 1..7)?;
    /// assert_eq!([dice.min_all()?.item::<i64>()?, dice.max_all()?.item()?], [1, 6]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `range` holds no number, or more than 2³², beyond which they would not be equally likely.
    #[doc(alias = "randint")]
    pub fn integers(&self, shape: impl AsRef<[usize]>, range: Range<i64>) -> Result<Tensor> {
        let count = range.end.saturating_sub(range.start);
        if !(1..=1 << 32).contains(&count) {
            bail!(Value, "integers", "range is {range:?}, but must hold from 1 to 2^32 numbers");
        }
        let draws =
            || (self.uniform(shape, DType::F64)? * count)?.to_dtype(DType::I64)? + range.start;
        draws().map_err(|error| error.renamed("integers"))
    }

    fn draw(&self, stream: Stream, shape: &[usize], dtype: DType) -> Result<Tensor> {
        Tensor::apply(Draw { stream, shape: Dims::from_slice(shape), dtype }, &[&self.0])
    }
}

impl Tree for Key {
    fn to_dyn(&self) -> DynTree {
        self.0.to_dyn()
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        self.0.rebuild(tree).map(Self)
    }
}

struct Draw {
    stream: Stream,
    shape: Dims,
    dtype: DType,
}

impl Op for Draw {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        ["uniform", "normal", "split", "fold_in", "permutation"][self.stream as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        if matches!(self.stream, Stream::Uniform | Stream::Normal) && !self.dtype.is_float() {
            bail!(DType, "", "gives floats, not {}", self.dtype);
        }
        cx.output(&[cx.input(0)?.shape(), &self.shape].concat(), self.dtype)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::draw(self.stream, self.shape.iter().product::<usize>().max(1), self.dtype, cx)
    }
}

impl Planning for Draw {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self { shape: self.shape.clone(), ..*self })
    }
}

struct FoldIn;

impl Op for FoldIn {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "fold_in"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [key, step] = cx.inputs()?;
        crate::ops::same_dtype("", ("a key", DType::I64), ("step", step.dtype()))?;
        cx.output(&[key.shape(), step.shape()].concat(), DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (keys, steps) = (cx.input(0)?.values::<i64>()?, cx.input(1)?.values::<i64>()?);
        let pairs = keys.iter().flat_map(|&key| steps.iter().map(move |&step| (key, step)));
        for (slot, (key, step)) in cx.output::<i64>(0)?.iter_mut().zip(pairs) {
            *slot = Stream::FoldIn.words(key, step as u64)[0] as i64;
        }
        Ok(())
    }
}

impl Planning for FoldIn {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        if cx.varies == [true, true] {
            return Ok(None);
        }
        let keys = Tensor::apply(Self, &[&cx.inputs[0], &cx.inputs[1]])?;
        Ok(Some(vec![move_axis(&keys, if cx.varies[0] { 0 } else { cx.shape(0).len() }, 0)?]))
    }
}
