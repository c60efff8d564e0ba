//! The naive sums, and the cases to try them on.

use dioid_conv::internal::{Geometry, Route};
use dioid_conv::{Conv2d, ConvTranspose2d, DType, Tensor};
use proptest::prelude::*;
use testkit::{Rng, values};

/// Each algorithm, and the choice among them.
pub const ROUTES: [Option<Route>; 3] = [Some(Route::Direct), Some(Route::Product), None];

/// One axis of a transposed convolution.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub size: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
    pub extra: usize,
}

impl Line {
    pub const UNIT: Self = Self::new(1, 1, 1, 0);

    pub const fn new(size: usize, kernel: usize, stride: usize, padding: usize) -> Self {
        Self { size, kernel, stride, dilation: 1, padding: [padding; 2], extra: 0 }
    }

    fn uncut(&self) -> usize {
        (self.size - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 + self.extra
    }

    pub fn output(&self) -> usize {
        self.uncut() - self.padding[0] - self.padding[1]
    }

    /// Each input cell, tap and output cell that meet.
    fn meetings(&self) -> Vec<[usize; 3]> {
        let pairs = (0..self.size).flat_map(|i| (0..self.kernel).map(move |p| (i, p)));
        let meet = |(i, p): (usize, usize)| {
            let cell = (i * self.stride + p * self.dilation).checked_sub(self.padding[0])?;
            (cell < self.output()).then_some([i, p, cell])
        };
        pairs.filter_map(meet).collect()
    }
}

/// A transposed convolution.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub batch: usize,
    pub groups: usize,
    /// The input and the output channels of a group.
    pub channels: [usize; 2],
    pub lines: [Line; 2],
}

/// ConvInputs of a case, and a cotangent.
#[derive(Clone)]
pub struct ConvInputs {
    pub x: Tensor,
    pub w: Tensor,
    pub bias: Tensor,
    pub g: Tensor,
}

/// The output, and the gradients.
pub struct Expected {
    pub y: Vec<f64>,
    pub dx: Vec<f64>,
    pub dw: Vec<f64>,
    pub dbias: Vec<f64>,
}

impl Case {
    pub fn square(batch: usize, groups: usize, channels: [usize; 2], line: Line) -> Self {
        Self { batch, groups, channels, lines: [line; 2] }
    }

    /// The padding of both axes at one end.
    fn padding(&self, end: usize) -> [usize; 2] {
        self.lines.map(|line| line.padding[end])
    }

    pub fn options(&self) -> ConvTranspose2d {
        ConvTranspose2d::new()
            .stride(self.lines.map(|line| line.stride))
            .dilation(self.lines.map(|line| line.dilation))
            .asymmetric_padding(self.padding(0), self.padding(1))
            .output_padding(self.lines.map(|line| line.extra))
            .groups(self.groups)
    }

    /// The convolution with the same options.
    pub fn adjoint(&self) -> Conv2d {
        Conv2d::new()
            .stride(self.lines.map(|line| line.stride))
            .dilation(self.lines.map(|line| line.dilation))
            .asymmetric_padding(self.padding(0), self.padding(1))
            .groups(self.groups)
    }

    pub fn geometry(&self, operands: &ConvInputs, route: Option<Route>) -> Geometry {
        Geometry { route, ..self.options().geometry(&operands.x, &operands.w).unwrap() }
    }

    /// Of the input, the weight and the output.
    pub fn shapes(&self) -> [[usize; 4]; 3] {
        let (Self { batch, groups, channels: [inputs, outputs], .. }, [a, b]) = (*self, self.lines);
        [
            [batch, groups * inputs, a.size, b.size],
            [groups * inputs, outputs, a.kernel, b.kernel],
            [batch, groups * outputs, a.output(), b.output()],
        ]
    }

    fn operands(&self, mut draw: impl FnMut(&[usize]) -> Tensor) -> ConvInputs {
        let [x, w, y] = self.shapes();
        ConvInputs { x: draw(&x), w: draw(&w), bias: draw(&y[1..2]), g: draw(&y) }
    }

    /// Small whole numbers, whose sums are exact in any order.
    pub fn integers(&self, dtype: DType) -> ConvInputs {
        let mut rng = Rng::new(7);
        self.operands(|shape| rng.integers(shape, -3..=3, dtype))
    }

    pub fn normal(&self, dtype: DType) -> ConvInputs {
        let mut rng = Rng::new(8);
        self.operands(|shape| rng.normal(shape, 1.0, dtype))
    }

    /// The naive scatter, and the gradients over the same terms.
    pub fn expected(&self, operands: &ConvInputs) -> Expected {
        let [x, w, bias, g] = [&operands.x, &operands.w, &operands.bias, &operands.g].map(values);
        let ([xs, ws, ys], [inputs, outputs]) = (self.shapes(), self.channels);
        let channel = |index: usize| index / (ys[2] * ys[3]) % ys[1];
        let mut y: Vec<_> = (0..g.len()).map(|index| bias[channel(index)]).collect();
        let (mut dx, mut dw, mut dbias) =
            (vec![0.0; x.len()], vec![0.0; w.len()], vec![0.0; ys[1]]);
        g.iter().enumerate().for_each(|(index, g)| dbias[channel(index)] += g);

        let [down, across] = self.lines.map(|line| line.meetings());
        let at = |shape: [usize; 4], [a, b, c]: [usize; 3]| {
            ((a * shape[1] + b) * shape[2] + c) * shape[3]
        };
        for (b, c) in (0..self.batch).flat_map(|b| (0..xs[1]).map(move |c| (b, c))) {
            for o in 0..outputs {
                for &[i, p, row] in &down {
                    let m = c / inputs * outputs + o;
                    let (xi, wi, yi) = (at(xs, [b, c, i]), at(ws, [c, o, p]), at(ys, [b, m, row]));
                    for &[j, q, col] in &across {
                        y[yi + col] += x[xi + j] * w[wi + q];
                        dx[xi + j] += g[yi + col] * w[wi + q];
                        dw[wi + q] += g[yi + col] * x[xi + j];
                    }
                }
            }
        }
        Expected { y, dx, dw, dbias }
    }
}

fn lines(most: usize) -> impl Strategy<Value = Line> {
    let stride = prop_oneof![4 => 1..=4usize, 1 => 5..=9usize];
    let dilation = prop_oneof![2 => Just(1usize), 1 => 2..=5usize];
    (1..=most, 1..=5usize, stride, dilation, [0..7usize, 0..7usize], 0..9usize).prop_map(
        |(size, kernel, stride, dilation, [begin, end], extra)| {
            let extra = extra % stride.max(dilation);
            let line = Line { size, kernel, stride, dilation, padding: [0, 0], extra };
            let begin = begin % line.uncut();
            Line { padding: [begin, end % (line.uncut() - begin)], ..line }
        },
    )
}

/// Any options, on images of up to `size`.
pub fn cases(size: [usize; 2], channels: usize) -> impl Strategy<Value = Case> {
    (1..=3usize, 1..=3usize, [1..=channels, 1..=channels], lines(size[0]), lines(size[1]))
        .prop_map(|(batch, groups, channels, a, b)| Case { batch, groups, channels, lines: [a, b] })
}

/// The same values, with the third axis from the end last in memory.
pub fn channels_last(x: &Tensor) -> Tensor {
    x.permute([0, 2, 3, 1]).and_then(|x| x.contiguous()?.permute([0, 3, 1, 2])).unwrap()
}
