//! Generated digits: pen strokes that are bent, turned, moved and covered with noise.

use dioid::{DType, Key, Result, Tensor};

use crate::network::Digits;

const SIDE: usize = 28;

/// Each digit's one stroke, as points on a grid that is 4 wide and 8 high. A point is written `xy`.
const STROKES: [&[u8]; 10] = [
    &[20, 1, 7, 28, 47, 41, 20],
    &[12, 20, 28],
    &[1, 20, 41, 43, 8, 48],
    &[1, 20, 42, 14, 46, 28, 7],
    &[38, 30, 5, 45],
    &[40, 0, 4, 33, 46, 28, 7],
    &[30, 3, 7, 28, 46, 24, 5],
    &[0, 40, 18],
    &[24, 2, 20, 42, 24, 6, 28, 46, 24],
    &[43, 24, 2, 20, 41, 45, 18],
];

/// The random numbers of one digit: its pose, and two for each point.
const DRAWS: usize = 6 + 2 * 9;

pub fn generate(key: &Key, count: usize) -> Result<Digits> {
    let keys = key.split(2)?;
    let draws = ((keys.index(0)?.uniform([count, DRAWS], DType::F32)? * 2)? - 1)?.into_vec()?;
    let ink = draws.chunks(DRAWS).enumerate().flat_map(|(index, draws)| draw(index % 10, draws));
    let ink = Tensor::from_vec(ink.collect(), [count, 1, SIDE, SIDE])?;
    let noise = (keys.index(1)?.normal(ink.shape(), DType::F32)? * 0.25)?;
    let labels = (0..count).map(|index| (index % 10) as i64).collect();
    Ok(Digits {
        images: ((ink + noise)? * 255)?.to_dtype(DType::U8)?,
        labels: Tensor::from_vec(labels, [count])?,
        classes: 10,
    })
}

/// The pixels of a digit, from 0 to 1. `draws` lie between -1 and 1.
fn draw(digit: usize, draws: &[f32]) -> Vec<f32> {
    let (pose, bends) = draws.split_at(6);
    let ((sin, cos), pen) = ((0.4 * pose[0]).sin_cos(), 1.5 + 0.5 * pose[1]);
    let place = |(&point, bend): (&u8, &[f32])| {
        let x = (f32::from(point / 10) - 2.0 + 0.7 * bend[0]) * (2.6 + 0.7 * pose[2]);
        let y = (f32::from(point % 10) - 4.0 + 0.7 * bend[1]) * (2.1 + 0.4 * pose[3]);
        [13.5 + 3.0 * pose[4] + cos * x - sin * y, 13.5 + 3.0 * pose[5] + sin * x + cos * y]
    };
    let points: Vec<_> = STROKES[digit].iter().zip(bends.chunks(2)).map(place).collect();
    let pixel = |at: usize| {
        let centre = [(at % SIDE) as f32, (at / SIDE) as f32];
        let squares = points.windows(2).map(|ends| squared_distance(centre, ends[0], ends[1]));
        (pen - squares.fold(f32::INFINITY, f32::min).sqrt()).clamp(0.0, 1.0)
    };
    (0..SIDE * SIDE).map(pixel).collect()
}

/// From a point to the segment between two others.
fn squared_distance(point: [f32; 2], start: [f32; 2], end: [f32; 2]) -> f32 {
    let ([x, y], [u, v]) = ([0, 1].map(|i| point[i] - start[i]), [0, 1].map(|i| end[i] - start[i]));
    let along = ((x * u + y * v) / (u * u + v * v).max(1e-6)).clamp(0.0, 1.0);
    (x - along * u).powi(2) + (y - along * v).powi(2)
}
