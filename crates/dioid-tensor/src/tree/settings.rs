//! Comparing a field of any type, for `impl_tree!`. Method lookup picks the first trait where it can.

/// Two values of one field.
pub struct Settings<'a, T>(pub &'a T, pub &'a T);

/// Settings that can be compared.
pub trait Comparable {
    /// Whether they are equal, or the first is not equal even to itself, as NaN is.
    fn agree(&self) -> bool;
}

impl<T: PartialEq> Comparable for Settings<'_, T> {
    fn agree(&self) -> bool {
        self.0 == self.1 || self.0.ne(self.0)
    }
}

/// Any other settings.
pub trait Incomparable {
    /// Always.
    fn agree(&self) -> bool {
        true
    }
}

impl<T> Incomparable for &Settings<'_, T> {}
