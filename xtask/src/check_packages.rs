//! `check-packages`: each published crate works alone, packages, and serves a project outside the workspace.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::published::{Crate, published};
use crate::{cargo, run_to_end};

const PROGRAM: &str = include_str!("../outside/src/main.rs");

/// What the outside project depends on: a crate and its features, and whether that is the umbrella.
const USES: [(&str, &str, bool); 2] =
    [("dioid-semiring", "", false), ("dioid", r#""cuda", "f16""#, true)];

pub fn run(root: &Path) -> Result<()> {
    let (crates, work) = (published(root)?, root.join("target/check-packages"));
    for Crate { name, features, .. } in &crates {
        for feature in [""].into_iter().chain(features.iter().map(String::as_str)) {
            println!("== {name} with [{feature}]");
            let alone =
                ["--quiet", "--no-default-features", "--package", name, "--features", feature];
            run_to_end(cargo(root, "clippy").args(alone).args(["--", "--deny", "warnings"]))?;
        }
    }

    // The outside project is built from these, so Cargo need not build each once more.
    run_to_end(
        cargo(root, "package")
            .args(crates.iter().map(|one| format!("--package={}", one.name)))
            .args(["--allow-dirty", "--no-verify", "--target-dir"])
            .arg(&work),
    )?;
    let (outside, mut patches) = (tempfile::tempdir()?, "[patch.crates-io]\n".to_owned());
    for Crate { name, version, .. } in &crates {
        let archive = work.join(format!("package/{name}-{version}.crate"));
        run_to_end(Command::new("tar").arg("-xzmf").arg(archive).current_dir(outside.path()))?;
        let folder = outside.path().join(format!("{name}-{version}"));
        ensure!(
            ["LICENSE-MIT", "LICENSE-APACHE", "README.md"]
                .iter()
                .all(|file| folder.join(file).is_file()),
            "{name} lacks a licence or the README"
        );
        patches += &format!("{name} = {{ path = {folder:?} }}\n");
    }

    let url = format!("file://{}", fs::canonicalize(root)?.display());
    let packaged = format!("version = {:?}", crates[0].version);
    for (source, patches) in [(packaged, patches), (format!("git = {url:?}"), String::new())] {
        for (name, features, is_umbrella) in USES {
            println!("== an outside project with {name} [{features}], from {source}");
            let project = tempfile::tempdir()?;
            let manifest = format!(
                "[package]\nname = \"outside\"\nedition = \"2024\"\n[workspace]\n[features]\numbrella = []\n\
                 [dependencies]\n{name} = {{ {source}, features = [{features}] }}\n{patches}"
            );
            fs::write(project.path().join("Cargo.toml"), manifest)?;
            fs::create_dir(project.path().join("src"))?;
            fs::write(project.path().join("src/main.rs"), PROGRAM)?;
            let mut command = cargo(project.path(), "run");
            command
                .args(["--quiet", "--target-dir"])
                .arg(&work)
                .args(is_umbrella.then_some("--features=umbrella"));
            run_to_end(command.current_dir(project.path()))?;
        }
    }
    Ok(())
}
