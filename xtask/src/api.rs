//! `public-api`: lists what each crate makes public in `api/`, or compares it with that listing.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use public_api::tokens::Token;
use public_api::{Builder, PublicApi, PublicItem};
use serde_json::Value;

use crate::published::{Crate, published};
use crate::{cargo, run_to_end};

/// They are published only for the other crates' sake, and are outside the promise.
const BACKENDS: [&str; 2] = ["dioid-cpu", "dioid-cuda"];

/// Traits that the compiler implements and that no program can name on stable Rust.
const UNNAMEABLE: [&str; 3] = ["Freeze", "UnsafeUnpin", "StructuralPartialEq"];

pub fn run(root: &Path, check: bool) -> Result<ExitCode> {
    let mut crates = published(root)?;
    crates.retain(|one| !BACKENDS.contains(&one.name.as_str()));

    // Rustdoc's JSON is unstable, hence the variable. It has a folder of its own because build scripts watch it.
    let work = root.join("target/public-api");
    let mut document = cargo(root, "doc");
    document.args(["--quiet", "--no-deps", "--lib", "--all-features", "--target-dir"]).arg(&work);
    document.args(crates.iter().flat_map(|one| ["--package", &one.name]));
    document.env("RUSTC_BOOTSTRAP", "1");
    run_to_end(document.env("RUSTDOCFLAGS", "-Z unstable-options --output-format json"))?;

    let mut is_sound = true;
    for one in &crates {
        let json = work.join(format!("doc/{}.json", one.name.replace('-', "_")));
        let (path, surface) = (root.join(format!("api/{}.txt", one.name)), Surface::read(&json)?);
        let lines = surface.listing(one);
        let listed = fs::read_to_string(&path).unwrap_or_default();
        let was: BTreeSet<&str> = listed.lines().collect();
        let is: BTreeSet<&str> = lines.iter().map(String::as_str).collect();
        for line in was.difference(&is) {
            println!("{}: gone, which breaks programs: {line}", one.name);
        }
        if check {
            is.difference(&was).for_each(|line| println!("{}: not listed: {line}", one.name));
            let bare = surface.without_examples();
            bare.iter().for_each(|place| println!("{place} has no example"));
            is_sound &= was == is && bare.is_empty();
        } else {
            fs::create_dir_all(root.join("api"))?;
            fs::write(path, lines.join("\n") + "\n")?;
        }
    }
    if !is_sound {
        eprintln!("If the change is meant, `cargo xtask public-api` lists it.");
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A crate's reachable items, and rustdoc's records of them by id.
struct Surface {
    api: PublicApi,
    index: Value,
}

impl Surface {
    fn read(json: &Path) -> Result<Self> {
        let api = Builder::from_rustdoc_json(json).omit_blanket_impls(true).build().with_context(
            || {
                format!(
                    "cannot read {}: does the public-api crate match this rustdoc?",
                    json.display()
                )
            },
        )?;
        let mut document: Value = serde_json::from_slice(&fs::read(json)?)?;
        Ok(Self { api, index: document["index"].take() })
    }

    fn record(&self, id: u32) -> &Value {
        &self.index[id.to_string()]
    }

    /// Without the members of traits' implementations, which follow from the traits.
    fn items(&self) -> impl Iterator<Item = &PublicItem> {
        self.api.items().filter(|item| {
            let parent = item.parent_id().map(|id| self.record(id.0));
            parent.is_none_or(|parent| parent["inner"]["impl"]["trait"].is_null())
        })
    }

    fn listing(&self, one: &Crate) -> Vec<String> {
        let features = one.features.iter().map(|name| {
            format!(
                "feature {name}{}",
                if one.defaults.contains(name) { ", by default" } else { "" }
            )
        });
        let is_nameable =
            |item: &&PublicItem| !item.tokens().any(|token| UNNAMEABLE.contains(&token.text()));
        let mut seen = BTreeSet::new();
        let lines = features.chain(self.items().filter(is_nameable).map(line));
        // That a type lacks a trait is no promise.
        lines.filter(|line| !line.contains(" !") && seen.insert(line.clone())).collect()
    }

    /// Where the functions are whose rustdoc has no code. The example of a trait or a type serves for
    /// its methods, and getters and setters need none.
    fn without_examples(&self) -> BTreeSet<String> {
        let is_bare = |item: &&Value| {
            item["visibility"] == "public"
                && ["function", "trait", "macro"]
                    .iter()
                    .any(|kind| item["inner"].get(kind).is_some())
                && !is_accessor(&item["inner"]["function"]["sig"])
                && !item["docs"].as_str().is_some_and(has_code)
        };
        let place = |item: &Value| {
            let (span, text) =
                (&item["span"], |value: &Value| value.as_str().unwrap_or("").to_owned());
            format!("{}:{}: {}", text(&span["filename"]), span["begin"][0], text(&item["name"]))
        };
        let type_has_example = |item: &PublicItem| {
            let block = item.parent_id().map(|id| &self.record(id.0)["inner"]["impl"]);
            let owner =
                block.map(|block| &self.index[block["for"]["resolved_path"]["id"].to_string()]);
            owner.and_then(|owner| owner["docs"].as_str()).is_some_and(has_code)
        };
        let items = self.items().filter(|item| !type_has_example(item));
        items.map(|item| self.record(item.id().0)).filter(is_bare).map(place).collect()
    }
}

/// Whether a method takes only `self`, or takes `self` by value and returns its own type.
fn is_accessor(signature: &Value) -> bool {
    let is_self = |of: &Value| of["generic"] == "Self";
    let inputs = &signature["inputs"];
    inputs[0][0] == "self"
        && (inputs[1].is_null() || (is_self(&inputs[0][1]) && is_self(&signature["output"])))
}

/// Whether some block is Rust, and not a formula.
fn has_code(docs: &str) -> bool {
    let fences = docs.lines().filter_map(|line| line.trim().strip_prefix("```"));
    fences.step_by(2).any(|language| language != "text")
}

/// The item without the modules of the types that it mentions: those are often private, and may move.
fn line(item: &PublicItem) -> String {
    let tokens: Vec<&Token> = item.tokens().collect();
    let is_module = |at: usize| {
        tokens[at].text().starts_with(|first: char| first.is_ascii_lowercase())
            && tokens.get(at + 1).is_some_and(|next| next.text() == "::")
    };
    // An item's own path comes first, unless it is an `impl`.
    let own = match tokens.iter().find(|token| matches!(token, Token::Keyword(_) | Token::Kind(_)))
    {
        Some(first) if first.text() == "impl" => None,
        _ => (0..tokens.len()).find(|&at| is_module(at)),
    };
    let (mut text, mut at, mut is_own) = (String::new(), 0, false);
    while at < tokens.len() {
        is_own = is_module(at) && (is_own || own == Some(at));
        let step = if is_module(at) { 2 } else { 1 };
        if is_own || step == 1 {
            text.extend(tokens[at..at + step].iter().map(|token| token.text()));
        }
        at += step;
    }
    text
}
