//! Algebras as a user would write them.

use dioid_semiring::{Algebra, Value};

/// An algebra made of plain functions.
#[derive(Clone, Copy)]
pub struct Table<T> {
    pub zero: T,
    pub one: T,
    pub add: fn(T, T) -> T,
    pub mul: fn(T, T) -> T,
    pub add_derivatives: Option<fn(T, T) -> [T; 2]>,
    pub mul_derivatives: Option<fn(T, T) -> [T; 2]>,
    pub idempotent: bool,
    pub selective: bool,
}

impl<T> Table<T> {
    pub const fn new(zero: T, one: T, add: fn(T, T) -> T, mul: fn(T, T) -> T) -> Self {
        Self {
            zero,
            one,
            add,
            mul,
            add_derivatives: None,
            mul_derivatives: None,
            idempotent: false,
            selective: false,
        }
    }
}

impl<T: Value> Algebra for Table<T> {
    type Value = T;

    fn zero(&self) -> T {
        self.zero
    }

    fn one(&self) -> T {
        self.one
    }

    fn add(&self, a: T, b: T) -> T {
        (self.add)(a, b)
    }

    fn mul(&self, a: T, b: T) -> T {
        (self.mul)(a, b)
    }

    fn add_derivatives(&self, a: T, b: T) -> Option<[T; 2]> {
        self.add_derivatives.map(|derivatives| derivatives(a, b))
    }

    fn mul_derivatives(&self, a: T, b: T) -> Option<[T; 2]> {
        self.mul_derivatives.map(|derivatives| derivatives(a, b))
    }

    fn is_idempotent(&self) -> bool {
        self.idempotent
    }

    fn is_selective(&self) -> bool {
        self.selective
    }
}

pub const MAX_PLUS: Table<f32> = Table {
    add_derivatives: Some(|a, b| if a >= b { [1.0, 0.0] } else { [0.0, 1.0] }),
    mul_derivatives: Some(|_, _| [1.0; 2]),
    idempotent: true,
    ..Table::new(f32::NEG_INFINITY, 0.0, f32::max, |a, b| a + b)
};

pub const SELECTIVE_MAX_PLUS: Table<f32> = Table { selective: true, ..MAX_PLUS };

pub const REAL: Table<f64> = Table {
    add_derivatives: Some(|_, _| [1.0; 2]),
    mul_derivatives: Some(|a, b| [b, a]),
    ..Table::new(0.0, 1.0, |a, b| a + b, |a, b| a * b)
};

/// 4 by 4 boolean matrices, a row to a hexadecimal digit. Their product does not commute.
pub const RELATIONS: Table<i32> =
    Table { idempotent: true, ..Table::new(0, 0x8421, |a, b| a | b, compose) };

fn compose(a: i32, b: i32) -> i32 {
    (0..4).fold(0, |all, p| all | (((a >> p) & 0x1111) * ((b >> (4 * p)) & 15)))
}

/// 2 by 2 matrices modulo 2¹⁵, an entry to 16 bits. They neither commute nor hide a repeated term.
pub const MATRICES: Table<i64> = Table::new(
    0,
    1 << 48 | 1,
    |a, b| entries(|at| entry(a, at) + entry(b, at)),
    |a, b| entries(|at| (0..2).map(|p| entry(a, (at & 2) + p) * entry(b, 2 * p + (at & 1))).sum()),
);

fn entry(matrix: i64, at: i64) -> i64 {
    (matrix >> (16 * at)) & 0x7fff
}

fn entries(f: impl Fn(i64) -> i64) -> i64 {
    (0..4).map(|at| (f(at) & 0x7fff) << (16 * at)).sum()
}

/// Log-sum-exp at a temperature.
pub struct Tempered(pub f64);

impl Algebra for Tempered {
    type Value = f64;

    fn zero(&self) -> f64 {
        f64::NEG_INFINITY
    }

    fn one(&self) -> f64 {
        0.0
    }

    fn add(&self, a: f64, b: f64) -> f64 {
        let top = a.max(b);
        if top == self.zero() {
            top
        } else {
            top + self.0 * (-(a - b).abs() / self.0).exp().ln_1p()
        }
    }

    fn mul(&self, a: f64, b: f64) -> f64 {
        a + b
    }

    fn add_derivatives(&self, a: f64, b: f64) -> Option<[f64; 2]> {
        let sum = self.add(a, b);
        Some([a, b].map(|term| ((term - sum) / self.0).exp()))
    }

    fn mul_derivatives(&self, _: f64, _: f64) -> Option<[f64; 2]> {
        Some([1.0; 2])
    }

    fn name(&self) -> &str {
        "tempered"
    }
}
