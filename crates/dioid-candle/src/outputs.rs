//! The forms that a closure's results can take.

use candle_core::Tensor as Candle;
use dioid_tensor::Tensor;

/// What a call's closure returns: a dioid tensor, an array of them or a `Vec`.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let x = Tensor::new(&[1.0f32, 5.0], &Device::Cpu)?;
/// let [top, place] = dioid_candle::call([&x], |[x]| Ok([x.max(0)?, x.argmax(0)?]))?;
/// assert_eq!((top.to_scalar::<f32>()?, place.to_scalar::<i64>()?), (5.0, 1));
/// # Ok::<(), candle_core::Error>(())
/// ```
pub trait Outputs: Sealed {
    /// The same form, of candle's tensors.
    type Candle;

    #[doc(hidden)]
    fn into_list(self) -> Vec<Tensor>;

    /// `results` is as long as that list.
    #[doc(hidden)]
    fn from_list(results: Vec<Candle>) -> Self::Candle;
}

pub trait Sealed {}

impl Sealed for Tensor {}
impl<const N: usize> Sealed for [Tensor; N] {}
impl Sealed for Vec<Tensor> {}

impl Outputs for Tensor {
    type Candle = Candle;

    fn into_list(self) -> Vec<Tensor> {
        vec![self]
    }

    fn from_list(mut results: Vec<Candle>) -> Candle {
        results.remove(0)
    }
}

impl<const N: usize> Outputs for [Tensor; N] {
    type Candle = [Candle; N];

    fn into_list(self) -> Vec<Tensor> {
        self.into()
    }

    fn from_list(results: Vec<Candle>) -> [Candle; N] {
        results.try_into().expect("there is one for each output")
    }
}

impl Outputs for Vec<Tensor> {
    type Candle = Vec<Candle>;

    fn into_list(self) -> Vec<Tensor> {
        self
    }

    fn from_list(results: Vec<Candle>) -> Vec<Candle> {
        results
    }
}
