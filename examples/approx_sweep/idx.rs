//! Reading MNIST's IDX files: two zero bytes, a type, a rank, big-endian sizes, and the values.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use dioid::{DType, Tensor};
use flate2::bufread::MultiGzDecoder;

use crate::network::Digits;

const NAMES: [(&str, usize); 4] =
    [("train-images", 3), ("train-labels", 1), ("t10k-images", 3), ("t10k-labels", 1)];

const MOST_VALUES: usize = 1 << 30;
const LARGEST_SIDE: usize = 256;

/// The training images and labels, and the test ones, under any of their usual names.
pub fn find(folder: &Path) -> Result<Vec<PathBuf>> {
    ensure!(folder.is_dir(), "--mnist {}: it is not a folder", folder.display());
    let find = |(name, rank)| {
        let spellings = [('-', ""), ('.', ""), ('-', ".gz"), ('.', ".gz")];
        let paths =
            spellings.map(|(mark, end)| folder.join(format!("{name}{mark}idx{rank}-ubyte{end}")));
        paths.into_iter().find(|path| path.is_file()).with_context(|| {
            format!("--mnist {}: it has no file {name}-idx{rank}-ubyte", folder.display())
        })
    };
    NAMES.into_iter().map(find).collect()
}

/// The training set and the test set, from what [`find`] gave.
pub fn read_sets(files: &[PathBuf]) -> Result<[Digits; 2]> {
    let [train, test] = [read_set(&files[0], &files[1])?, read_set(&files[2], &files[3])?];
    let [learned, tested] = [&train, &test].map(|set| &set.images.shape()[2..]);
    ensure!(learned == tested, "the training images are {learned:?}, but the test ones {tested:?}");
    Ok([train, test])
}

fn read_set(images: &Path, labels: &Path) -> Result<Digits> {
    let open = |path: &Path, rank| {
        let values =
            File::open(path).map_err(Into::into).and_then(|file| read(BufReader::new(file), rank));
        values.with_context(|| path.display().to_string())
    };
    let (pixels, marks) = (open(images, 3)?, open(labels, 1)?.to_dtype(DType::I64)?);
    let (count, given) = (pixels.shape()[0], marks.len());
    ensure!(
        count == given,
        "{} has {count} images, but there are {given} labels",
        images.display()
    );
    let classes = marks.max_all()?.item::<i64>()? as usize + 1;
    Ok(Digits { images: pixels.unsqueeze(1)?, labels: marks, classes })
}

/// An array of unsigned bytes. Browsers unpack some downloads and keep their names, so the contents tell
/// whether it is gzipped.
fn read(mut file: impl BufRead, rank: usize) -> Result<Tensor> {
    let is_packed = file.fill_buf()?.starts_with(&[0x1F, 0x8B]);
    let mut file: Box<dyn Read> =
        if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut word = || {
        let mut bytes = [0; 4];
        file.read_exact(&mut bytes).context("cannot read its header").map(|()| bytes)
    };
    match word()? {
        [0, 0, 8, found] if usize::from(found) == rank => {}
        [0, 0, 8, found] => bail!("it has {found} axes, not {rank}"),
        [0, 0, kind, _] => bail!("its values are of type {kind:#04x}, not unsigned bytes (0x08)"),
        _ => bail!("it is not an IDX file"),
    }
    let sizes = (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize));
    let shape = sizes.collect::<Result<Vec<_>>>()?;
    let len = shape.iter().fold(1, |len: usize, &size| len.saturating_mul(size));
    ensure!(
        (1..=MOST_VALUES).contains(&len) && shape[1..].iter().all(|&side| side <= LARGEST_SIDE),
        "its shape is {shape:?}, but it may have 1 to {MOST_VALUES} values, and sides up to {LARGEST_SIDE}"
    );
    let mut values = Vec::new();
    file.take(len as u64 + 1).read_to_end(&mut values).context("cannot read its values")?;
    ensure!(values.len() >= len, "it ends after {} of its {len} values", values.len());
    ensure!(values.len() == len, "it goes on after its {len} values");
    Ok(Tensor::from_vec(values, shape)?)
}

#[cfg(test)]
pub mod tests {
    use std::fs;
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn encode(shape: &[usize], values: &[u8]) -> Vec<u8> {
        let sizes = shape.iter().flat_map(|&size| (size as u32).to_be_bytes());
        [&[0, 0, 8, shape.len() as u8], &Vec::from_iter(sizes)[..], values].concat()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
    }

    /// Writes `digits` as both sets, under the usual spellings.
    pub fn write_sets(folder: &Path, digits: &Digits) -> Result<()> {
        let (images, labels) = (digits.images.squeeze(1)?, digits.labels.to_dtype(DType::U8)?);
        let [images, labels] = [images, labels].map(|x| encode(x.shape(), &x.to_vec().unwrap()));
        fs::write(folder.join("train-images-idx3-ubyte.gz"), gzip(&images))?;
        fs::write(folder.join("train-labels-idx1-ubyte.gz"), &labels)?;
        fs::write(folder.join("t10k-images.idx3-ubyte"), &images)?;
        Ok(fs::write(folder.join("t10k-labels-idx1-ubyte"), &labels)?)
    }

    #[test]
    fn sets_come_back_as_written_unless_a_file_is_missing_or_unlike_its_partner() -> Result<()> {
        let (folder, digits) =
            (tempfile::tempdir()?, crate::digits::generate(&dioid::Key::new(0), 7)?);
        write_sets(folder.path(), &digits)?;
        let files = find(folder.path())?;
        for set in read_sets(&files)? {
            assert_eq!((set.images.to_vec::<u8>()?, set.classes), (digits.images.to_vec()?, 7));
        }
        fs::write(&files[3], encode(&[2], &[0, 1]))?;
        common::assert_fails(read_sets(&files), "7 images, but there are 2 labels");
        fs::remove_file(&files[2])?;
        common::assert_fails(find(folder.path()), "t10k-images");
        Ok(())
    }

    #[cfg(feature = "fuzz")]
    #[test]
    fn no_damage_makes_the_reader_panic() {
        let plain = encode(&[2, 2, 3], &[9; 12]);
        testkit::fuzz(&[gzip(&plain), plain], |bytes| read(bytes, 3).is_ok());
    }

    #[test]
    fn damaged_files_are_refused() {
        let whole = encode(&[2, 2, 2], &[9; 8]);
        let mut corrupted = gzip(&whole);
        let checksum = corrupted.len() - 8;
        corrupted[checksum] ^= 1;
        let cases = [
            (vec![], "header"),
            (b"<html>".to_vec(), "not an IDX file"),
            (encode(&[8], &[9; 8]), "1 axes, not 3"),
            (vec![0, 0, 13, 3], "type 0x0d"),
            (whole[..20].to_vec(), "after 4 of its 8"),
            ([&whole[..], &[0]].concat(), "goes on"),
            (encode(&[0, 2, 2], &[]), "[0, 2, 2]"),
            (encode(&[u32::MAX as usize; 3], &[]), "may have"),
            (corrupted, "cannot read its values"),
        ];
        for (bytes, cause) in cases {
            common::assert_fails(read(&bytes[..], 3), cause);
        }
    }
}
