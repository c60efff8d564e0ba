//! A part-of-speech tagger: a linear-chain CRF over features of the words, or a BiLSTM-CRF.
//!
//! ```sh
//! cargo run --release --example tagger
//! cargo run --release --example tagger -- --model bilstm
//! cargo run --release --example tagger -- --train a.conllu --test b.conllu --save model.safetensors
//! cargo run --release --example tagger -- --load model.safetensors --tag "Time flies like an arrow."
//! ```
//!
//! Start reading at [`model`], [`encoder`] and [`training`], which are where dioid is used.

mod batch;
mod conllu;
mod corpus;
mod encoder;
mod features;
mod model;
mod model_file;
mod tokens;
mod training;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use dioid_tensor::{Device, Tree};

use crate::corpus::{Sentence, UNIVERSAL_TAGS};
use crate::model::{Model, Score};

/// What is tagged when nothing else is asked for.
const SAMPLES: [&str; 2] = [
    "She can't book the flight, so I'll read a book.",
    "Maria's old dog quickly chased 3 squirrels!",
];

/// Trains, tests and runs a part-of-speech tagger. With no arguments it uses a small built-in corpus.
#[derive(Debug, Parser)]
#[command(name = "tagger")]
struct Arguments {
    /// Train on this CoNLL-U file instead of the built-in corpus
    #[arg(long, value_name = "FILE")]
    train: Option<PathBuf>,

    /// Report the accuracy on this CoNLL-U file
    #[arg(long, value_name = "FILE")]
    test: Option<PathBuf>,

    /// Keep the trained model in this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Use a saved model instead of training one
    #[arg(long, value_name = "FILE", conflicts_with_all = ["train", "save", "Options"])]
    load: Option<PathBuf>,

    /// Tag this sentence; may be repeated
    #[arg(long, value_name = "SENTENCE", allow_hyphen_values = true)]
    tag: Vec<String>,

    /// Where to compute: cpu, or with the `cuda` feature cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,

    #[command(flatten)]
    options: training::Options,
}

fn main() -> ExitCode {
    common::main(run)
}

fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    // All input is checked before training, which may be long.
    let texts = match &arguments.tag[..] {
        [] if arguments.test.is_none() => &SAMPLES.map(String::from),
        given => given,
    };
    let to_tag: Vec<_> = texts.iter().map(|text| tokens::split(text)).collect();
    ensure!(!to_tag.iter().any(Vec::is_empty), "--tag was given a sentence with no words");
    let test = match (&arguments.test, &arguments.train, &arguments.load) {
        (Some(path), ..) => Some(conllu::read(path)?),
        (None, None, None) => Some(corpus::built_in_test()),
        _ => None,
    };

    let mut model = match &arguments.load {
        Some(path) => model_file::load(path)?,
        None => train_and_reload(arguments, out)?,
    };
    model.weights = model.weights.to_device(&arguments.device)?;
    if let Some(test) = test {
        let source = source(arguments.test.as_deref());
        writeln!(out, "Tested on {source}: {}", corpus::describe(&test))?;
        show_accuracy(&model, &test, out)?;
    }
    to_tag.iter().try_for_each(|words| show_tags(&model, words, out))
}

/// Trains a model and saves it. What it returns is read back, so all that follows tests the file.
fn train_and_reload(arguments: &Arguments, out: &mut dyn Write) -> Result<Model> {
    let sentences = match &arguments.train {
        Some(path) => conllu::read(path)?,
        None => corpus::built_in_training(),
    };
    let temporary;
    let (path, place) = match &arguments.save {
        Some(path) => {
            let inputs = arguments.train.iter().chain(&arguments.test);
            common::check_destination("--save", path, inputs)?;
            (path.clone(), path.display().to_string())
        }
        None => {
            temporary =
                tempfile::tempdir().context("cannot make a temporary folder; use --save")?;
            let path = temporary.path().join("model.safetensors");
            (path, "a temporary file (--save keeps it)".into())
        }
    };

    let started = Instant::now();
    let model = training::train(&sentences, arguments.options, &arguments.device)?;
    let seconds = started.elapsed().as_secs_f64();
    // Nothing is printed before this, so that a closed pipe cannot cost the model.
    model_file::save(&model, &path)?;
    let model = model_file::load(&path)?;

    let (source, size) = (source(arguments.train.as_deref()), corpus::describe(&sentences));
    let (features, tags) = (model.features.len(), model.tags.len());
    writeln!(out, "Trained on {source}: {size}, in {seconds:.2} s")?;
    writeln!(out, "Saved {features} features and {tags} tags to {place}, and reloaded them")?;
    // Any tag set works, but among universal tags an odd one is likely a slip.
    let others = model.tags.iter().filter(|tag| !UNIVERSAL_TAGS.contains(&tag.as_str()));
    if let others @ [_, ..] = &others.collect::<Vec<_>>()[..] {
        writeln!(out, "Tags that are not universal: {others:?}")?;
    }
    Ok(model)
}

fn source(path: Option<&Path>) -> String {
    path.map_or_else(|| "the built-in corpus".into(), |path| path.display().to_string())
}

fn show_accuracy(model: &Model, sentences: &[Sentence], out: &mut dyn Write) -> Result<()> {
    let score @ Score { words, correct, unknown_tags } = model.evaluate(sentences)?;
    writeln!(out, "Accuracy: {:.2}% ({correct} of {words} words)", score.percent())?;
    if unknown_tags > 0 {
        writeln!(out, "Words that are wrong because training never saw their tag: {unknown_tags}")?;
    }
    Ok(())
}

fn show_tags(model: &Model, words: &[String], out: &mut dyn Write) -> Result<()> {
    let width = |text: &String| text.chars().count().min(40);
    let word_width = words.iter().map(width).fold(0, usize::max);
    let tag_width = model.tags.iter().map(width).fold(0, usize::max);
    writeln!(out)?;
    for (word, (tag, probability)) in words.iter().zip(model.tag(words)?) {
        writeln!(out, "{word:word_width$}  {tag:tag_width$}  {:5.1}%", 100.0 * probability)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{fs, io};

    use super::*;

    fn output(arguments: &[&str]) -> Result<String> {
        common::output(run, arguments)
    }

    #[test]
    fn it_runs_with_no_arguments_and_as_a_bilstm() {
        for arguments in [&[][..], &["--model", "bilstm"]] {
            let text = output(arguments).unwrap();
            assert!(text.contains("and reloaded them") && text.contains("\nAccuracy: "), "{text}");
            let books = text
                .lines()
                .filter_map(|line| line.strip_prefix("book")?.split_whitespace().next());
            assert_eq!(books.collect::<Vec<_>>(), ["VERB", "NOUN"]);
        }
    }

    #[test]
    fn a_closed_pipe_does_not_cost_the_model() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.safetensors");
        let (path, (reader, mut writer)) = (path.to_str().unwrap(), io::pipe().unwrap());
        drop(reader);
        let arguments = Arguments::parse_from(["tagger", "--save", path]);
        assert!(common::is_closed_pipe(&run(&arguments, &mut writer).unwrap_err()));

        let loaded = output(&["--load", path, "--tag", "Hello!", "--tag", "- yes"]).unwrap();
        assert_eq!(loaded.lines().count(), 6);
        assert!(output(&["--tag", "Hello!", "--tag", "- yes"]).unwrap().ends_with(&loaded));
    }

    #[test]
    fn odd_and_unseen_tags_are_pointed_out() {
        let folder = tempfile::tempdir().unwrap();
        let file = |tag: &str| {
            let path = folder.path().join(tag);
            fs::write(&path, format!("1\tcat\t_\t{tag}\t_\t_\t_\t_\t_\t_")).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let text = output(&["--train", &file("noun"), "--test", &file("VERB")]).unwrap();
        for part in ["not universal: [\"noun\"]", "0.00% (0 of 1 words)", "never saw their tag: 1"]
        {
            assert!(text.contains(part), "{text}");
        }
    }

    #[test]
    fn bad_arguments_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
        fs::write(at("a.conllu"), "1\ta\t_\tDET\t_\t_\t_\t_\t_\t_").unwrap();
        let cases: [(&[&str], _); 10] = [
            (&["--model", "hmm"], "bilstm"),
            (&["--load", "model", "--model", "bilstm"], "cannot be used with"),
            (&["--tag", " "], "no words"),
            (&["--epochs", "0"], "--epochs"),
            (&["--learning-rate", "NaN"], "learning_rate is NaN"),
            (&["--load", "model", "--epochs", "2"], "cannot be used with"),
            (&["--load", &at("a.conllu")], "not a safetensors file"),
            (&["--save", &at("")], "it is a folder"),
            (&["--save", &at("missing/model")], "does not exist"),
            (&["--train", &at("a.conllu"), "--save", &at("./a.conllu")], "overwrite an input"),
        ];
        for (arguments, cause) in cases {
            common::assert_fails(output(arguments), cause);
        }
    }

    #[cfg(all(feature = "simulator", target_os = "linux"))]
    #[test]
    fn a_device_gives_the_same_tags() {
        cuda_sim::Rig::FULL.test(|| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, "1\ta\t_\tDET\t_\t_\t_\t_\t_\t_\n2\tcat\t_\tNOUN\t_\t_\t_\t_\t_\t_")
                .unwrap();
            let path = file.path().to_str().unwrap();
            let [host, device] = ["cpu", "cuda"].map(|device| {
                let options =
                    ["--model", "bilstm", "--epochs", "1", "--tag", "a cat", "--device", device];
                let text =
                    output(&[&["--train", path, "--test", path], &options[..]].concat()).unwrap();
                text.split_once("Accuracy").unwrap().1.to_owned()
            });
            assert_eq!(host, device);
        });
    }
}
