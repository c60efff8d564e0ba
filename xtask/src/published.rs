//! The crates that are published, as Cargo lists them.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cargo;

pub struct Crate {
    pub name: String,
    pub version: String,
    /// All but `default`.
    pub features: Vec<String>,
    /// What `default` turns on.
    pub defaults: Vec<String>,
}

pub fn published(root: &Path) -> Result<Vec<Crate>> {
    let output = cargo(root, "metadata").args(["--no-deps", "--format-version=1"]).output()?;
    let metadata: Value =
        serde_json::from_slice(&output.stdout).context("cargo metadata failed")?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let describe = |package: &Value| {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let table = package["features"].as_object()?;
        let defaults = table.get("default").and_then(Value::as_array).into_iter().flatten();
        Some(Crate {
            name: text(&package["name"])?,
            version: text(&package["version"])?,
            features: table.keys().filter(|&name| name != "default").cloned().collect(),
            defaults: defaults.map(text).collect::<Option<_>>()?,
        })
    };
    // Cargo gives `publish = false` as an empty list of registries. The simulator cannot say that.
    let published =
        packages.iter().filter(|own| own["publish"].is_null() && own["name"] != "cuda-sim");
    published
        .map(describe)
        .collect::<Option<_>>()
        .context("cargo's list of packages has another form")
}
