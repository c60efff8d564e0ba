//! A model as one safetensors file: the weights as tensors, and the names as text entries.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use dioid_tensor::{Tensor, TensorFile};

use crate::encoder::Encoder;
use crate::features::Vocabulary;
use crate::model::{Kind, Model, UNSEEN, Weights};

const FORMAT: &str = "dioid-tagger";

/// Raise it with any change to the entries or to the features that [`crate::features`] makes. A new
/// kind of model needs only a new name.
const VERSION: &str = "1";

/// The values of the entry `model`, in the order of [`Kind`].
const KINDS: [(&str, Kind); 2] = [("crf", Kind::Crf), ("bilstm", Kind::Bilstm)];

/// Writes the file whole or not at all.
pub fn save(model: &Model, path: &Path) -> Result<()> {
    Ok(encode(model)?.save(path)?)
}

pub fn load(path: &Path) -> Result<Model> {
    decode(&TensorFile::load(path)?).with_context(|| path.display().to_string())
}

fn encode(model: &Model) -> Result<TensorFile> {
    let file = TensorFile::new(&model.weights)?
        .with_metadata("format", FORMAT)
        .with_metadata("version", VERSION)
        .with_metadata("model", KINDS[model.weights.kind() as usize].0)
        .with_metadata("features", serde_json::to_string(&Vec::from_iter(&model.features))?)
        .with_metadata("tags", serde_json::to_string(&Vec::from_iter(&model.tags))?);
    let checksum = checksum(&file)?;
    Ok(file.with_metadata("crc32", checksum))
}

fn decode(file: &TensorFile) -> Result<Model> {
    ensure!(
        entry(file, "format").is_ok_and(|format| format == FORMAT),
        "it is a safetensors file, but not a model of this tagger"
    );
    let version = entry(file, "version")?;
    ensure!(version == VERSION, "its format is version {version}, but this tagger reads {VERSION}");
    let name = entry(file, "model").context("the model is damaged")?;
    let Some(&(_, kind)) = KINDS.iter().find(|(known, _)| *known == name) else {
        bail!("its model is {name:?}, but this tagger knows {:?}", KINDS.map(|(name, _)| name));
    };
    contents(file, kind).context("the model is damaged")
}

fn contents(file: &TensorFile, kind: Kind) -> Result<Model> {
    let (features, tags) = (vocabulary(file, "features")?, vocabulary(file, "tags")?);
    ensure!(features[0] == UNSEEN, "its first feature is not {UNSEEN:?}");
    let encoder = || Encoder::template(file, features.len(), tags.len());
    let encoder = (kind == Kind::Bilstm).then(encoder).transpose()?;
    let weights =
        file.restore(&Weights::with(&features, &tags, Tensor::stand_in)?.with_encoder(encoder))?;
    let (stored, found) = (entry(file, "crc32")?, checksum(file)?);
    ensure!(stored == found, "its checksum is {found}, but should be {stored}");
    ensure!(weights.are_usable()?, "some weight is NaN or huge");
    Ok(Model { features, tags, weights })
}

fn entry<'a>(file: &'a TensorFile, key: &str) -> Result<&'a str> {
    file.metadata().get(key).map(String::as_str).with_context(|| format!("it has no entry {key:?}"))
}

fn vocabulary(file: &TensorFile, key: &str) -> Result<Vocabulary> {
    let names: Vec<String> = serde_json::from_str(entry(file, key)?)
        .with_context(|| format!("its {key} are not a JSON list of strings"))?;
    ensure!(!names.is_empty(), "it has no {key}");
    let mut vocabulary = Vocabulary::default();
    for name in &names {
        ensure!(vocabulary.insert(name.clone()), "{name:?} is among its {key} twice");
    }
    Ok(vocabulary)
}

/// Safetensors checks sizes only, and a changed byte would quietly change the tags.
fn checksum(file: &TensorFile) -> Result<String> {
    let mut hasher = crc32fast::Hasher::new();
    for key in ["model", "features", "tags"] {
        hasher.update(entry(file, key)?.as_bytes());
    }
    for tensor in file.tensors().values() {
        let bytes: Vec<_> = tensor.to_vec()?.into_iter().flat_map(f32::to_le_bytes).collect();
        hasher.update(&bytes);
    }
    Ok(format!("{:08x}", hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use dioid_tensor::Tree;

    use super::*;
    use crate::corpus::{self, Sentence};
    use crate::training::tests::{BILSTM, CRF, bits, trained};

    fn small_model() -> Model {
        trained(&corpus::parse("a/A b/B"), CRF)
    }

    #[test]
    fn any_words_and_tags_survive_a_file() {
        let words = ["\"", "\\n", "a b", "line\nbreak", "\0", "#", "🦀", "__metadata__", UNSEEN];
        let words = words.map(String::from).to_vec();
        let model = trained(&[Sentence { tags: words.clone(), words: words.clone() }], CRF);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.safetensors");
        save(&model, &path).unwrap();

        let loaded = load(&path).unwrap();
        assert!(loaded.features.iter().eq(&model.features) && loaded.tags.iter().eq(&model.tags));
        assert_eq!(bits(&loaded), bits(&model));
        let tags: Vec<_> = loaded.tag(&words).unwrap().iter().map(|guess| guess.0).collect();
        assert_eq!(tags, words);
    }

    #[test]
    fn a_bilstm_survives_a_file_and_is_not_read_as_a_crf() {
        let model = trained(&corpus::parse("a/A b/B"), BILSTM);
        let file = encode(&model).unwrap();
        let loaded = decode(&file).unwrap();
        assert_eq!((loaded.weights.kind(), bits(&loaded)), (Kind::Bilstm, bits(&model)));

        let mut narrow = file.tensors().clone();
        narrow
            .entry("encoder.embeddings".into())
            .and_modify(|all| *all = all.slice(1, 1..).unwrap());
        let entries = file.metadata().iter();
        let narrow = entries.fold(TensorFile::new(&narrow).unwrap(), |file, (key, value)| {
            file.with_metadata(key, value)
        });
        for damaged in [narrow, file.with_metadata("model", "crf")] {
            for cause in ["damaged", "encoder.embeddings"] {
                common::assert_fails(decode(&damaged), cause);
            }
        }
    }

    #[test]
    fn foreign_and_inconsistent_files_are_named() {
        let model = small_model();
        let with = |key: &str, value: &str| encode(&model).unwrap().with_metadata(key, value);
        let weights = model.weights.map_leaves(|leaf| leaf * f64::NAN).unwrap();
        let cases = [
            (TensorFile::new(&model.weights).unwrap(), "not a model of this tagger"),
            (with("version", "2"), "version 2, but this tagger reads 1"),
            (with("model", "hmm"), "its model is \"hmm\", but this tagger knows"),
            (with("model", "bilstm"), "encoder.lstm.weight_ih_l0"),
            (with("tags", "A B"), "its tags are not a JSON list"),
            (with("tags", "[]"), "it has no tags"),
            (with("tags", r#"["A","A"]"#), "\"A\" is among its tags twice"),
            (with("tags", r#"["A"]"#), "has shape"),
            (with("tags", r#"["A","C"]"#), "its checksum is"),
            (with("features", r#"["bias="]"#), "its first feature"),
            (encode(&Model { weights, ..model.clone() }).unwrap(), "NaN"),
        ];
        for (file, cause) in cases {
            common::assert_fails(decode(&file), cause);
        }
    }

    #[test]
    fn every_changed_or_missing_byte_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.safetensors");
        save(&small_model(), &path).unwrap();
        let bytes = fs::read(&path).unwrap();
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            for damaged in [&changed, &bytes[..at]] {
                fs::write(&path, damaged).unwrap();
                let message = format!("{:#}", load(&path).unwrap_err());
                assert!(message.contains("model.safetensors: "), "byte {at}: {message}");
            }
        }
    }
}
