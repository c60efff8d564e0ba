//! How likely it is that each pair of letters face each other.

pub struct Posterior {
    /// The lengths of the two sequences.
    pub lens: [usize; 2],
    /// A line of equal length for each letter `i` of `a`.
    pub values: Vec<f32>,
    /// If the lines hold only a band, each starts at the letter `i + first` of `b`.
    pub first: Option<isize>,
}

impl Posterior {
    fn line(&self, i: usize) -> (isize, &[f32]) {
        let len = self.values.len() / self.lens[0];
        (self.first.map_or(0, |first| i as isize + first), &self.values[i * len..][..len])
    }

    /// That of a pair in the band.
    pub fn at(&self, i: usize, j: usize) -> f32 {
        let (first, line) = self.line(i);
        line[(j as isize - first) as usize]
    }

    /// Each pair that has any.
    pub fn pairs(&self) -> impl Iterator<Item = ([usize; 2], f32)> {
        (0..self.lens[0]).flat_map(|i| {
            let (first, line) = self.line(i);
            (first..)
                .zip(line)
                .filter(|&(_, &value)| value > 0.0)
                .map(move |(j, &value)| ([i, j as usize], value))
        })
    }

    /// For each letter of either sequence, how likely it is to face no other.
    pub fn unpaired(&self) -> [Vec<f32>; 2] {
        let [mut of_a, mut of_b] = self.lens.map(|len| vec![1.0; len]);
        for ([i, j], value) in self.pairs() {
            (of_a[i], of_b[j]) = (of_a[i] - value, of_b[j] - value);
        }
        [of_a, of_b]
    }
}
