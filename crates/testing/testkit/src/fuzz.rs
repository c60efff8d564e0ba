//! Damaged copies of a file, for its reader.

use crate::inputs::Rng;

/// What tends to break a reader, wherever it lands.
const TOKENS: [&[u8]; 24] = [
    b"\n",
    b"\r",
    b"\t",
    b" ",
    b",",
    b";",
    b"\"",
    b"#",
    b"-",
    b".",
    b"0",
    b"\0",
    b"(",
    b"[",
    b"{",
    b">",
    b"\xff\xff\xff\xff",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    "é€😀".as_bytes(),
    b"18446744073709551615",
    b"9999999999999999999999999999999999999999",
    b"1e999999999999",
    b"NaN",
];

/// `usual` times `DIOID_ROUNDS`, by which a search can be made longer.
pub fn rounds(usual: usize) -> usize {
    usual
        * std::env::var("DIOID_ROUNDS")
            .map_or(1, |text| text.parse().expect("DIOID_ROUNDS is a number"))
}

/// Gives `read` some thousands of damaged `samples`, the same each time. `read` returns whether it
/// accepted the file. It must accept every sample, refuse some of the damaged ones, and never panic.
#[track_caller]
pub fn fuzz(samples: &[impl AsRef<[u8]>], read: impl Fn(&[u8]) -> bool) {
    search(&Vec::from_iter(samples.iter().map(AsRef::as_ref)), &read);
}

#[track_caller]
fn search(samples: &[&[u8]], read: &dyn Fn(&[u8]) -> bool) {
    assert!(samples.iter().all(|sample| read(sample)), "a sample is refused");
    let (mut rng, mut refused) = (Rng::new(0), 0);
    let longest = samples.iter().map(|sample| sample.len()).max().unwrap_or(0);
    for _ in 0..rounds(if longest > 10_000 { 100 } else { 3000 }) {
        let mut bytes = samples[rng.below(samples.len())].to_vec();
        for _ in 0..=rng.below(4) {
            let other = samples[rng.below(samples.len())];
            damage(&mut rng, &mut bytes, other);
        }
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&bytes))) {
            Ok(is_taken) => refused += usize::from(!is_taken),
            Err(_) => panic!("the file was b\"{}\"", bytes.escape_ascii()),
        }
    }
    assert!(refused > 0, "no damage is noticed");
}

/// Replaces a short run of `bytes`.
fn damage(rng: &mut Rng, bytes: &mut Vec<u8>, other: &[u8]) {
    let start = rng.below(bytes.len() + 1);
    let (token, from) = (TOKENS[rng.below(TOKENS.len())], rng.below(other.len() + 1));
    let (len, new) = match rng.below(7) {
        0 => (1, vec![rng.word() as u8]),
        1 => (token.len(), token.to_vec()),
        2 => (rng.below(3), token.to_vec()),
        3 => (0, token.repeat(rng.below(100))),
        4 => (rng.below(12), Vec::new()),
        5 => (0, other[from..other.len().min(from + rng.below(40))].to_vec()),
        _ => (bytes.len(), Vec::new()),
    };
    bytes.splice(start..bytes.len().min(start + len), new);
}
