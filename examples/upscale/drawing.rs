//! The built-in picture: overlapping discs, rings and bars, whose sharp edges bilinear enlargement blurs.

use dioid::{DType, Key, Result, Tensor};

const SIDE: usize = 256;
const SHAPES: usize = 60;
/// The samples along each side of a pixel, whose mean smooths the edges.
const SAMPLES: usize = 3;

struct Shape {
    kind: usize,
    centre: [f32; 2],
    size: f32,
    /// The sine and the cosine of its angle.
    rotation: (f32, f32),
    colour: [f32; 3],
}

impl Shape {
    fn covers(&self, [x, y]: [f32; 2]) -> bool {
        let (x, y) = ((x - self.centre[0]) / self.size, (y - self.centre[1]) / self.size);
        let (sin, cos) = self.rotation;
        let (u, v) = (x * cos + y * sin, y * cos - x * sin);
        match self.kind {
            0 => x * x + y * y < 0.5,
            1 => (0.7..1.0).contains(&(x * x + y * y)),
            2 => u.abs() < 0.7 && v.abs() < 0.5,
            _ => u.abs() < 2.0 && v.abs() < 0.05,
        }
    }
}

/// `[3, 256, 256]`, from 0 to 1.
pub fn shapes() -> Result<Tensor> {
    let draws = Key::new(1).uniform([SHAPES, 7], DType::F32)?.into_vec::<f32>()?;
    let shape = |(index, &[x, y, size, angle, colour @ ..]): (usize, &[f32; 7])| {
        let rotation = (angle * std::f32::consts::PI).sin_cos();
        Shape { kind: index % 4, centre: [x, y], size: 0.05 + 0.15 * size, rotation, colour }
    };
    let shapes: Vec<_> = draws.as_chunks().0.iter().enumerate().map(shape).collect();

    let fine = SIDE * SAMPLES;
    let mut pixels = vec![[0.0; 3]; SIDE * SIDE];
    for (row, col) in (0..fine).flat_map(|row| (0..fine).map(move |col| (row, col))) {
        let point @ [x, y] = [col, row].map(|at| at as f32 / fine as f32);
        let sky = [0.9 - 0.3 * y, 0.85, 0.7 + 0.3 * x];
        let colour =
            shapes.iter().find(|shape| shape.covers(point)).map_or(sky, |shape| shape.colour);
        for (sum, part) in pixels[row / SAMPLES * SIDE + col / SAMPLES].iter_mut().zip(colour) {
            *sum += part / (SAMPLES * SAMPLES) as f32;
        }
    }
    Tensor::from_vec(pixels.into_flattened(), [SIDE, SIDE, 3])?.permute([2, 0, 1])
}
