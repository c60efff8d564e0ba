//! Nested collections of tensors.

mod dynamic;
mod impls;
mod settings;

pub use dynamic::{DynTree, describe};
pub use impls::{of_fields, take_field};
pub use settings::{Comparable, Incomparable, Settings};

use crate::{Device, Result, Tensor};

/// A tensor, or a nested collection of tensors: the *leaves*.
///
/// It is implemented for [`Tensor`], [`Key`](crate::Key), `()`, tuples, arrays, `Vec`, `Option`, maps
/// with `String` keys and [`DynTree`]; [`impl_tree!`](crate::impl_tree) adds your own structs.
/// Leaves are ordered depth first, with map entries and struct fields sorted by name. A leaf's
/// *path* joins the names and indices above it with dots, as in `layers.0.weight`.
///
/// ```
/// use dioid_tensor::{DType, Tensor, Tree, impl_tree};
///
/// struct Linear {
///     weight: Tensor,
///     bias: Option<Tensor>,
/// }
/// impl_tree!(Linear { weight, bias });
///
/// let weight = Tensor::zeros([3, 2], DType::F32)?;
/// let layers = vec![Linear { weight, bias: Some(Tensor::zeros([2], DType::F32)?) }].tracked();
/// let paths: Vec<_> = layers.named_leaves().into_iter().map(|(path, _)| path).collect();
/// assert_eq!(paths, ["0.bias", "0.weight"]);
/// assert!(layers[0].weight.is_tracked());
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
pub trait Tree: Sized {
    /// The structure and the leaves.
    fn to_dyn(&self) -> DynTree;

    /// A value like this one with the leaves of `tree`. Whatever is not a leaf is taken from `self`.
    ///
    /// # Errors
    /// If `tree` lacks the structure of [`self.to_dyn()`](Self::to_dyn), and only then.
    fn rebuild(&self, tree: DynTree) -> Result<Self>;

    /// Whether all that is not a leaf, such as a layer's options, is the same in `other`, a tree of this
    /// one's structure. Loops pass on only leaves, so they refuse a result whose settings have changed.
    fn same_settings(&self, other: &Self) -> bool {
        let _ = other;
        true
    }

    /// The leaves, in order.
    fn leaves(&self) -> Vec<Tensor> {
        self.to_dyn().into_leaves()
    }

    /// The leaves with their paths, in order. A lone tensor has the empty path.
    fn named_leaves(&self) -> Vec<(String, Tensor)> {
        self.to_dyn().into_named_leaves()
    }

    /// A value like this one with other leaves, given in order. They may have any shape and dtype.
    ///
    /// # Errors
    /// If there are too few or too many.
    fn with_leaves(&self, leaves: Vec<Tensor>) -> Result<Self> {
        self.rebuild(self.to_dyn().replace_leaves(leaves)?)
    }

    /// A value like this one with `f` applied to each leaf.
    ///
    /// # Errors
    /// The first that `f` returns.
    fn map_leaves(&self, mut f: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.rebuild(self.to_dyn().map_each(&mut f)?)
    }

    /// The same tree with every float leaf [tracked](Tensor::tracked).
    #[must_use]
    fn tracked(&self) -> Self {
        self.map_leaves(|leaf| Ok(leaf.tracked()))
            .expect("`Tree::rebuild` takes the tree's own structure")
    }

    /// The same tree with every leaf [detached](Tensor::detach).
    #[must_use]
    fn detach(&self) -> Self {
        self.map_leaves(|leaf| Ok(leaf.detach()))
            .expect("`Tree::rebuild` takes the tree's own structure")
    }

    /// The tree with every leaf [on `device`](Tensor::to_device).
    ///
    /// # Errors
    /// As [`Tensor::to_device`].
    fn to_device(&self, device: &Device) -> Result<Self> {
        self.map_leaves(|leaf| leaf.to_device(device))
    }
}

/// Implements [`Tree`] for a struct with named fields.
///
/// List the fields that are trees. After a `;`, list the others, its *settings*. They are cloned, and
/// those that are `PartialEq` are compared by [`Tree::same_settings`].
///
/// ```
/// use dioid_tensor::{Tensor, Tree, impl_tree};
///
/// struct Layer {
///     weight: Tensor,
///     bias: Option<Tensor>,
///     stride: usize,
/// }
/// impl_tree!(Layer { weight, bias; stride });
///
/// let layer = Layer { weight: Tensor::scalar(0.5f32), bias: None, stride: 2 }.tracked();
/// assert!(layer.weight.is_tracked() && layer.stride == 2);
/// ```
#[macro_export]
macro_rules! impl_tree {
    ($name:ty { $($field:ident),* $(,)? $(; $($other:ident),* $(,)?)? }) => {
        impl $crate::Tree for $name {
            fn to_dyn(&self) -> $crate::DynTree {
                $crate::internal::of_fields(::std::vec![
                    $((::std::stringify!($field), $crate::Tree::to_dyn(&self.$field))),*
                ])
            }

            fn rebuild(&self, tree: $crate::DynTree) -> $crate::Result<Self> {
                #[allow(unused_mut, unused_variables)]
                let mut fields = tree.into_map(<[&str]>::len(&[$(::std::stringify!($field)),*]))?;
                ::std::result::Result::Ok(Self {
                    $($field: $crate::Tree::rebuild(
                        &self.$field,
                        $crate::internal::take_field(&mut fields, ::std::stringify!($field).trim_start_matches("r#"))?,
                    )?,)*
                    $($($other: ::std::clone::Clone::clone(&self.$other),)*)?
                })
            }

            #[allow(unused_imports, unused_variables)]
            fn same_settings(&self, other: &Self) -> bool {
                use $crate::internal::{Comparable, Incomparable};
                true $(&& $crate::Tree::same_settings(&self.$field, &other.$field))*
                    $($(&& (&$crate::internal::Settings(&self.$other, &other.$other)).agree())*)?
            }
        }
    };
}
