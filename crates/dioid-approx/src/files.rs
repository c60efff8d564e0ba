//! The table files of TFApprox and ApproxTrain. Neither has a header.

use std::io::{Read, Write};

use dioid_tensor::{Result, bail};

use crate::multiplier::Multiplier;
use crate::table8::Table8;

const TFAPPROX_BYTES: usize = 2 << 16;

/// Reading stops here, far beyond any table, so that a wrong file is refused quickly.
const MOST_BYTES: usize = 4 << 20;

impl Table8 {
    /// Reads a TFApprox `.bin` file, as EvoApprox8b's circuits come in: 65536 little-endian u16
    /// entries, row by row. For a signed circuit, go on with [`to_signed`](Self::to_signed).
    ///
    /// ```
    /// use dioid_approx::Table8;
    ///
    /// let mut file = Vec::new();
    /// Table8::unsigned(|x, w| u16::from(x & !1) * u16::from(w)).write_tfapprox(&mut file)?;
    /// assert_eq!(Table8::read_tfapprox(&file[..])?.metrics().wce, 255.0);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// If reading fails, or gives other than 131072 bytes.
    pub fn read_tfapprox(file: impl Read) -> Result<Self> {
        const OP: &str = "read_tfapprox";
        let bytes = read(OP, file)?;
        if bytes.len() != TFAPPROX_BYTES {
            bail!(File, OP, "the file's length is {}, not {TFAPPROX_BYTES}", length(&bytes));
        }
        Ok(Self::of_bits(false, |at| u16::from_le_bytes([bytes[2 * at], bytes[2 * at + 1]])))
    }

    /// Writes the file that [`read_tfapprox`](Self::read_tfapprox) reads.
    ///
    /// # Errors
    /// If writing fails.
    pub fn write_tfapprox(&self, file: impl Write) -> Result<()> {
        let entries = (0..1 << 16).flat_map(|at| (self.entry(at) as u16).to_le_bytes());
        write("write_tfapprox", file, &entries.collect::<Vec<_>>())
    }
}

impl Multiplier {
    /// Reads an ApproxTrain `NAME_m.bin` file of `4^m` bytes, where `m = frac_bits - 1` is from 1 to 7.
    /// Each byte is a product: its top bit doubles it, and its `m` lowest bits are its fraction.
    ///
    /// ```
    /// # use dioid_approx::Multiplier;
    /// let multiplier = Multiplier::read_approxtrain(&[0, 1, 1, 128][..])?;
    /// assert_eq!(multiplier.to_table()?.to_vec::<f32>()?, [1.0, 1.5, 1.5, 2.0]);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// If reading fails, the length is another, or a byte has other bits set.
    pub fn read_approxtrain(file: impl Read) -> Result<Self> {
        const OP: &str = "read_approxtrain";
        let bytes = read(OP, file)?;
        let Some(side) = (1..=7).map(|m| 1usize << m).find(|side| side * side == bytes.len())
        else {
            let len = length(&bytes);
            bail!(File, OP, "the file's length is {len}, but must be a power of 4 from 4 to 16384");
        };
        if let Some(at) = bytes.iter().position(|&byte| usize::from(byte & 127) >= side) {
            let (byte, len) = (bytes[at], bytes.len());
            let rule = format!("must be below {side} in a file of {len} bytes");
            bail!(File, OP, "byte {at} is {byte}, whose fraction {} {rule}", byte & 127);
        }
        let entries: Vec<_> = bytes.iter().map(|&byte| decode(byte, side)).collect();
        Self::of_entries(OP, side, &entries)
    }

    /// Writes the file that [`read_approxtrain`](Self::read_approxtrain) reads, or nothing if the format
    /// cannot hold this multiplier.
    ///
    /// # Errors
    /// If writing fails. Also unless `frac_bits` is from 2 to 8, and each product of significands is
    /// from 1 to below 4 and fits in `frac_bits` too: nothing is rounded.
    pub fn write_approxtrain(&self, file: impl Write) -> Result<()> {
        const OP: &str = "write_approxtrain";
        if let Some(frac_bits @ (..2 | 9..)) = self.frac_bits() {
            bail!(Value, OP, "frac_bits is {frac_bits}, but the format takes 2 to 8");
        }
        let (side, entries) = self.entries(OP)?;
        let encode = |(at, &entry): (usize, &f32)| {
            let (carry, significand) = if entry < 2.0 { (0, entry) } else { (128, entry / 2.0) };
            let byte = carry | (((significand - 1.0) * side as f32) as u8).min(side as u8 - 1);
            if decode(byte, side) != entry {
                let (i, j, bits) = (at / side, at % side, side.ilog2() + 1);
                let rule =
                    format!("the format holds only numbers of {bits} bits from 1 to below 4");
                bail!(Value, OP, "table[{i}, {j}] is {entry}, but {rule}");
            }
            Ok(byte)
        };
        write(OP, file, &entries.iter().enumerate().map(encode).collect::<Result<Vec<_>>>()?)
    }
}

fn decode(byte: u8, side: usize) -> f32 {
    (1.0 + f32::from(byte & 127) / side as f32) * f32::from(1 + (byte >> 7))
}

fn read(op: &str, file: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes) {
        Ok(_) => Ok(bytes),
        Err(error) => bail!(File, op, "cannot read the file: {error}"),
    }
}

fn length(bytes: &[u8]) -> String {
    match bytes.len() {
        len @ ..=MOST_BYTES => format!("{len} bytes"),
        _ => format!("over {MOST_BYTES} bytes"),
    }
}

fn write(op: &str, mut file: impl Write, bytes: &[u8]) -> Result<()> {
    match file.write_all(bytes).and_then(|()| file.flush()) {
        Ok(()) => Ok(()),
        Err(error) => bail!(File, op, "cannot write the file: {error}"),
    }
}
