//! Safetensors files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use dioid_tensor::DType::{BF16, Bool, F16, F32, F64, I64};
use dioid_tensor::{DynTree, ErrorKind, Result, Tensor, TensorFile, Tree};
use tempfile::TempDir;
use testkit::{DTYPES, Rng, assert_error, bits, fuzz, values, views};

use crate::reference::{INF, NAN, assert_is, vector, zeros};

const FROM_TORCH: &[u8] = include_bytes!("../fixtures/torch.safetensors");
const TIED: &[u8] = include_bytes!("../fixtures/tied.safetensors");
const FOREIGN: &[u8] = include_bytes!("../fixtures/foreign.safetensors");

fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.safetensors");
    (folder, path)
}

fn load(bytes: &[u8]) -> Result<TensorFile> {
    let (_folder, path) = place();
    fs::write(&path, bytes).unwrap();
    TensorFile::load(path)
}

fn save(value: f64, path: &Path) -> Result<()> {
    TensorFile::new(&vector(&[value]))?.save(path)
}

fn saved(path: &Path) -> f64 {
    values(&TensorFile::load(path).unwrap().get("").unwrap())[0]
}

#[test]
fn every_dtype_and_layout_comes_back_to_the_bit() -> Result<()> {
    let (mut rng, (_folder, path)) = (Rng::new(1), place());
    let tree = DTYPES.map(|dtype| {
        [&[][..], &[0, 2], &[3, 5]].map(|shape| {
            let x = rng.normal(shape, 50.0, dtype);
            views(&rng.sprinkle(&x, &[NAN, -INF, -0.0], 0.3))
        })
    });
    TensorFile::new(&tree.tracked())?.with_metadata("note \"é\"", "two\nlines").save(&path)?;
    let file = TensorFile::load(&path)?;
    let restored = file.restore(&tree.map_leaves(|leaf| Ok(leaf.to_stand_in()))?)?;
    for back in [restored.leaves(), file.to_tree()?.leaves()] {
        let outline = |x: &Tensor| (x.shape().to_vec(), x.dtype(), bits(x), x.is_tracked());
        assert!(back.iter().map(outline).eq(tree.leaves().iter().map(outline)));
    }
    assert_eq!(file.metadata()["note \"é\""], "two\nlines");
    Ok(())
}

#[test]
fn a_file_may_hold_no_tensors_or_no_elements() -> Result<()> {
    let (_folder, path) = place();
    for file in [TensorFile::new(&())?, TensorFile::new(&())?.with_metadata("a", "b")] {
        file.save(&path)?;
        let back = TensorFile::load(&path)?;
        assert!(back.tensors().is_empty() && back.metadata() == file.metadata());
    }
    TensorFile::new(&[zeros(&[1 << 60, 0]), zeros(&[0, 1 << 60])])?.save(&path)?;
    assert_eq!(TensorFile::load(&path)?.get("0")?.shape(), [1 << 60, 0]);
    Ok(())
}

#[test]
fn a_file_from_pytorch_loads() -> Result<()> {
    let file = load(FROM_TORCH)?;
    assert_is(
        &file.get("layers.0.weight")?,
        (&[2, 3], F32),
        &[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5],
        0.0,
    );
    assert_is(&file.get("layers.1.weight")?, (&[3, 2], BF16), &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0], 0.0);
    assert_is(&file.get("half")?, (&[3], F16), &[3.0, 4.0, 5.0], 0.0);
    assert_is(&file.get("mask")?, (&[3], Bool), &[0.0, 1.0, 1.0], 0.0);
    assert_is(&file.get("none")?, (&[0, 3], F64), &[], 0.0);
    assert_is(&file.get("steps")?, (&[], I64), &[-7.0], 0.0);
    assert_eq!((file.tensors().len(), &*file.metadata()["format"]), (6, "pt"));
    Ok(())
}

/// The file after a save and a load, and its bytes.
fn again(file: &TensorFile) -> Result<(TensorFile, Vec<u8>)> {
    let (_folder, path) = place();
    file.save(&path)?;
    Ok((TensorFile::load(&path)?, fs::read(&path)?))
}

fn template(names: &[&str], shape: &[usize]) -> BTreeMap<String, Tensor> {
    names.iter().map(|&name| (name.to_owned(), zeros(shape))).collect()
}

#[test]
fn a_foreign_dtype_fails_only_where_it_is_read_and_is_never_dropped() -> Result<()> {
    let file = load(FOREIGN)?;
    assert_eq!(values(&file.get("scale")?), [0.5, 2.0]);
    assert!(file.tensors().keys().eq(["codes", "phases", "scale", "seed"]));
    for (name, dtype) in [("codes", "F8_E4M3"), ("phases", "C64"), ("seed", "U64")] {
        assert_error(file.get(name), &[name, dtype, "not supported"]);
        assert_error(file.tensors()[name].to_vec::<u8>(), &["stand-in"]);
    }
    assert_error(file.to_tree(), &["codes", "F8_E4M3"]);
    assert_error(file.restore(&template(&["scale"], &[2])), &["no leaf", "codes"]);
    assert_error(file.restore(file.tensors()), &["restore", "codes", "F8_E4M3"]);
    assert_error(again(&TensorFile::new(file.tensors())?), &["codes", "stand-in"]);
    assert_eq!(again(&file)?.1, FOREIGN);

    let (_folder, path) = place();
    fs::write(&path, FOREIGN)?;
    assert!(TensorFile::load_under(&path, "sc").is_ok());
    assert_error(TensorFile::load_under(&path, "s"), &["seed", "U64"]);
    Ok(())
}

#[test]
fn tied_weights_have_all_their_names() -> Result<()> {
    let (names, due) =
        (["decoder.weight", "encoder.weight", "head.weight"], [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let original = load(TIED)?;
    let (saved, bytes) = again(&original)?;
    assert_eq!((bytes.len(), saved.metadata()), (TIED.len(), original.metadata()));
    let (overwritten, _) = again(&original.clone().with_metadata("head.weight", "untied"))?;
    for file in [original, saved, overwritten.clone()] {
        assert!(file.tensors().keys().eq(names));
        let restored = file.restore(&template(&names, &[3, 2]))?;
        for weight in
            [restored.leaves(), file.to_tree()?.leaves(), vec![file.get("table")?]].concat()
        {
            assert_is(&weight, (&[3, 2], F32), &due, 0.0);
        }
    }
    // A template may hold the weight once, under any name.
    assert!(load(TIED)?.restore(&template(&["table"], &[3, 2])).is_ok());
    assert_error(overwritten.restore(&template(&["table"], &[3, 2])), &["no leaf", "head.weight"]);
    assert_error(load(TIED)?.restore(&template(&names[2..], &[2, 3])), &["head.weight", "[3, 2]"]);

    let (_folder, path) = place();
    fs::write(&path, TIED)?;
    assert_eq!(values(&TensorFile::load_under(&path, "head.")?.tensors()["head.weight"]), due);
    Ok(())
}

#[test]
fn a_note_that_names_a_tensor_changes_no_tree() -> Result<()> {
    let notes = TensorFile::new(&[zeros(&[1]), zeros(&[2])])?.with_metadata("train.epoch", "1");
    let (file, _) = again(&notes)?;
    assert!(matches!(file.to_tree()?, DynTree::Sequence(items) if items.len() == 2));
    assert_error(file.get("train.epoch"), &["no tensor"]);

    let model = template(&["a.weight"], &[1]);
    let (file, _) = again(&TensorFile::new(&model)?.with_metadata("monitor", "a.weight"))?;
    assert!(file.tensors().keys().eq(["a.weight"]) && file.restore(&model).is_ok());
    Ok(())
}

#[test]
fn a_template_must_match() -> Result<()> {
    let (x, file) = (zeros(&[2]), TensorFile::new(&[zeros(&[2]), zeros(&[3])])?);
    assert_error(file.restore(&vec![x.clone()]), &["no leaf for the file's tensor \"1\""]);
    assert_error(file.restore(&vec![x.clone(); 2]), &["at \"1\" has shape [3]", "[2]"]);
    assert_error(file.restore(&[vector(&[0.0; 2])]), &["at \"0\" has dtype f32", "f64"]);
    assert_error(file.restore(&[[x.clone()]]), &["no tensor \"0.0\""]);
    let named = |name: &str| BTreeMap::from([(name.to_owned(), x.clone())]);
    assert_error(TensorFile::new(&named("__metadata__")), &["__metadata__", "taken"]);
    let clash = BTreeMap::from([("a".to_owned(), named("b.c")), ("a.b".to_owned(), named("c"))]);
    assert_error(TensorFile::new(&clash), &["\"a.b.c\" is taken"]);
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() -> Result<()> {
    let (folder, path) = place();
    save(1.0, &path)?;
    assert_error(
        TensorFile::new(&[zeros(&[2]).to_stand_in()])?.save(&path),
        &["\"0\" is a stand-in"],
    );
    assert_error(
        TensorFile::new(&zeros(&[]).broadcast_to([1 << 58])?)?.save(&path),
        &["cannot allocate"],
    );
    assert_error(save(2.0, folder.path()), &["save: ", "not a regular file"]);
    assert_error(save(2.0, &folder.path().join("absent/model")), &["save: ", "absent"]);
    assert_error(save(2.0, &folder.path().join("x".repeat(5000))), &["save: "]);
    assert_eq!((saved(&path), fs::read_dir(&folder).unwrap().count()), (1.0, 1));
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_replaces_the_file_whole_through_links_and_keeps_its_mode() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (folder, path) = place();
    let [link, old] = ["link", "old"].map(|name| folder.path().join(name));
    save(1.0, &path)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    // A second name for the old file would show any write into it.
    fs::hard_link(&path, &old).unwrap();
    save(2.0, &link)?;
    assert_eq!((saved(&path), saved(&old), link.is_symlink()), (2.0, 1.0, true));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    Ok(())
}

#[track_caller]
fn damaged(bytes: &[u8], words: &str) {
    assert_eq!(
        assert_error(load(bytes), &["load: ", "model.safetensors", words]).kind(),
        ErrorKind::File
    );
}

#[test]
fn a_file_of_the_wrong_length_is_an_error() {
    (0..FROM_TORCH.len()).for_each(|len| damaged(&FROM_TORCH[..len], "damaged"));
    damaged(&[FROM_TORCH, &[0]].concat(), "damaged");
    damaged(&[&[0xff; 8], &FROM_TORCH[8..]].concat(), "damaged");
    damaged(b"PK\x03\x04 an archive", "torch.save");
    let (folder, path) = place();
    assert_error(TensorFile::load(path), &["load: ", "model.safetensors"]);
    assert_error(TensorFile::load(folder.path()), &["not a regular file"]);
}

#[test]
fn no_damage_makes_the_reader_panic() {
    fuzz(&[FROM_TORCH, TIED, FOREIGN], |bytes| load(bytes).is_ok());
}

#[test]
fn a_wrong_header_is_an_error() {
    let entry = |name: usize, dtype: &str, shape: &[usize], offsets: [usize; 2]| {
        format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}}}"#)
    };
    let file = |entries: &[String]| {
        let header = format!("{{{}}}", entries.join(","));
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[1, 2, 0, 0]].concat()
    };
    let whole = entry(0, "U8", &[4], [0, 4]);
    assert_eq!(
        values(&load(&file(std::slice::from_ref(&whole))).unwrap().get("0").unwrap()),
        [1.0, 2.0, 0.0, 0.0]
    );
    let (max, part) = (usize::MAX, usize::MAX / 8);
    let mut endless: Vec<_> =
        (0..8).map(|i| entry(i, "U8", &[part], [i * part, (i + 1) * part])).collect();
    endless.push(entry(8, "U8", &[7], [max - 7, max]));
    for (entries, words) in [
        (vec![entry(0, "U8", &[3], [0, 4])], "damaged"),
        (vec![entry(0, "U8", &[4], [4, 0])], "damaged"),
        (vec![entry(0, "U8", &[max, max], [0, 4])], "damaged"),
        (vec![entry(0, "F33", &[1], [0, 4])], "damaged"),
        (vec![whole.clone(), entry(1, "U8", &[4], [0, 4])], "damaged"),
        (endless, "damaged"),
        (vec![whole, entry(1, "U8", &[0, max], [4, 4])], "overflows"),
        (vec![entry(0, "F32", &[1; 65], [0, 4])], "rank 65"),
        (vec![entry(0, "BOOL", &[4], [0, 4])], "byte 2 is not a bool"),
        (vec![format!("\"0\":{}", "[".repeat(100_000))], "damaged"),
    ] {
        damaged(&file(&entries), words);
    }
}
