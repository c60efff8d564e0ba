//! Results and gradients against those that `golden/make.py` took from PyTorch, JAX and Keras.

use catalogue::{Arguments, Kind, Sizes};
use dioid::{DType, Result, Tensor, TensorFile, Tree};
use testkit::{each_level, values};

/// The file holds `NAME/in/INDEX` and `NAME/out/INDEX`.
const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/golden/cases.safetensors");

struct Recorded {
    sizes: Sizes,
    inputs: Vec<Tensor>,
    next: usize,
}

impl Arguments for Recorded {
    fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    fn draw(&mut self, shape: &[usize], _: Kind) -> Result<Tensor> {
        self.next += 1;
        assert_eq!(self.inputs[self.next - 1].shape(), shape, "argument {}", self.next);
        Ok(self.inputs[self.next - 1].clone())
    }

    fn drawn(&self) -> &[Tensor] {
        &self.inputs
    }
}

/// The cotangent that the script takes too.
pub fn cosines(like: &Tensor) -> Result<Tensor> {
    Tensor::arange(like.len())?.to_dtype(like.dtype())?.cos()?.reshape(like.shape())
}

/// A case's inputs, tracked, and its results.
pub fn stored(file: &TensorFile, name: &str) -> [Vec<Tensor>; 2] {
    let side = |side: &str| -> Vec<_> {
        (0..).map_while(|index| file.get(&format!("{name}/{side}/{index}")).ok()).collect()
    };
    [side("in").tracked(), side("out")]
}

/// A message for each result that is not as expected.
pub fn differences(name: &str, found: &[Tensor], expected: &[Tensor]) -> Vec<String> {
    assert_eq!(found.len(), expected.len(), "{name}");
    let differs = |(_, (found, expected)): &(usize, (&Tensor, &Tensor))| {
        let tolerance = if expected.dtype() == DType::F64 { 1e-9 } else { 1e-5 };
        let is_close = |(found, expected): (f64, f64)| {
            found == expected
                || (found - expected).abs() <= tolerance * expected.abs().clamp(1.0, f64::MAX)
        };
        let is_alike = (found.shape(), found.dtype()) == (expected.shape(), expected.dtype());
        !is_alike || !values(found).into_iter().zip(values(expected)).all(is_close)
    };
    let message = |(index, (found, expected))| {
        format!("{name}, result {index}:\n{found:?}\nis not\n{expected:?}")
    };
    found.iter().zip(expected).enumerate().filter(differs).map(message).collect()
}

#[test]
fn every_operator_gives_its_peers_answers() {
    let file = &TensorFile::load(FILE).unwrap();
    // No other library makes the same draws, and a variation's operator has a case of its own.
    let operators: Vec<_> = catalogue::all()
        .into_iter()
        .filter(|own| !["random", "varied"].iter().any(|word| own.name.starts_with(word)))
        .collect();
    assert_eq!(file.metadata()["cases"], operators.len().to_string());
    each_level(|| {
        let mut faults = Vec::new();
        for operator in &operators {
            let name = &operator.name;
            let [inputs, expected] = stored(file, name);
            let found =
                operator.passes(&mut Recorded { sizes: Sizes::new(""), inputs, next: 0 }, cosines);
            let found = found.unwrap_or_else(|error| panic!("{name}: {error}"));
            faults.extend(differences(name, &found, &expected));
        }
        assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    });
}
