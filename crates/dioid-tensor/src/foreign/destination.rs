//! Memory of the caller's that results are written into.

use crate::dtype::{SliceMut, Stored};
use crate::{DType, Element, Result, Tensor, bail, with_element};

/// Room for the elements of one tensor, in row-major order.
///
/// [`Tensor::write_to`] copies into it. A traced function's `run_into` computes there in the first place.
///
/// ```
/// use dioid_tensor::{Destination, Tensor};
///
/// let mut values = [0i64; 4];
/// Tensor::arange(4)?.flip(0)?.write_to(Destination::new(&mut values))?;
/// assert_eq!(values, [3, 2, 1, 0]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
pub struct Destination<'a>(pub(crate) Room<'a>);

pub(crate) enum Room<'a> {
    Host(SliceMut<'a>),
    /// A flat view of all of it.
    #[cfg(feature = "cuda")]
    Device(Tensor),
}

impl<'a> Destination<'a> {
    /// The room in a slice.
    pub fn new<T: Element>(values: &'a mut [T]) -> Self {
        Self(Room::Host(T::wrap_slice_mut(values)))
    }

    /// The room in `bytes`, for a dtype that is known only at run time. On Linux, 4 MiB or more ask for huge
    /// pages, since such room is often fresh from another library's allocator.
    ///
    /// # Errors
    /// If the bytes are not aligned for the dtype, or are no whole number of elements.
    pub fn from_bytes(bytes: &'a mut [u8], dtype: DType) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(with_element!(dtype, T => Self::new::<T>(&mut [])));
        }
        dioid_cpu::memory::prefer_huge_pages(bytes);
        if dtype == DType::Bool {
            bytes.fill(0);
        }
        let (start, len) = (bytes.as_ptr(), bytes.len());
        let cast = with_element!(dtype, T => {
            bytemuck::checked::try_cast_slice_mut(bytes).map(T::wrap_slice_mut)
        });
        let Ok(values) = cast else {
            bail!(Value, "Destination", "{len} bytes at {start:p} are no aligned run of {dtype}");
        };
        Ok(Self(Room::Host(values)))
    }

    /// Its memory, if that is main memory.
    pub(crate) fn on_host(&mut self) -> Option<&mut SliceMut<'a>> {
        match &mut self.0 {
            Room::Host(values) => Some(values),
            #[cfg(feature = "cuda")]
            Room::Device(_) => None,
        }
    }

    /// Checks that it has the dtype and the number of elements of `like`, which an error calls `name`.
    #[doc(hidden)]
    pub fn check(&self, op: &str, name: impl std::fmt::Display, like: &Tensor) -> Result<()> {
        let (dtype, len) = match &self.0 {
            Room::Host(values) => (values.shared().dtype(), values.shared().len()),
            #[cfg(feature = "cuda")]
            Room::Device(room) => (room.dtype(), room.len()),
        };
        if dtype != like.dtype() {
            bail!(DType, op, "{name} is {}, but its destination is {dtype}", like.dtype());
        }
        if len != like.len() {
            let needed = format!("{name} {:?} has {} elements", like.shape(), like.len());
            bail!(Shape, op, "{needed}, but its destination has {len}");
        }
        Ok(())
    }
}

impl Tensor {
    /// Copies the elements to `destination`, from any device.
    ///
    /// # Errors
    /// If the destination has another dtype or number of elements, or the tensor is a stand-in.
    pub fn write_to(&self, destination: Destination<'_>) -> Result<()> {
        destination.check("write_to", "the tensor", self)?;
        self.note_read("write_to")?;
        let copied = match destination.0 {
            Room::Host(values) => {
                self.on_host().and_then(|host| host.hold().input().copy_to(values))
            }
            #[cfg(feature = "cuda")]
            Room::Device(room) => crate::cuda::write(self, &room),
        };
        copied.map_err(|error| error.in_op("write_to"))
    }
}
