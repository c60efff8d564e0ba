//! What the build script of `candle-kernels` calls. Every module gets the few kernels of `kernels/candle.cu`, and
//! every library that candle links is empty.

use std::fs;
pub use std::io::Result;
use std::path::{Path, PathBuf};

const MODULES: &str = "AFFINE BINARY CAST CONV FILL INDEXING QUANTIZED REDUCE SORT TERNARY UNARY";
const LIBRARIES: &str = "cublas cublasLt cuda cudart curand moe nvrtc stdc++";

#[derive(Default)]
pub struct KernelBuilder;

impl KernelBuilder {
    pub fn new() -> Self {
        Self
    }

    pub fn source_dir(self, _: &str) -> Self {
        self
    }

    pub fn source_files(self, _: Vec<&str>) -> Self {
        self
    }

    pub fn exclude(self, _: &[&str]) -> Self {
        self
    }

    pub fn arg(self, _: &str) -> Self {
        self
    }

    pub fn build_ptx(self) -> Result<Self> {
        Ok(self)
    }

    pub fn write(self, path: &Path) -> Result<()> {
        let ptx = concat!(env!("CARGO_MANIFEST_DIR"), "/ptx/candle.ptx");
        let constant = |name| format!("pub const {name}: &str = include_str!({ptx:?});\n");
        fs::write(path, MODULES.split(' ').map(constant).collect::<String>())
    }

    pub fn build_lib(self, path: PathBuf) -> Result<()> {
        let empty = |name| fs::write(path.with_file_name(format!("lib{name}.a")), "!<arch>\n");
        LIBRARIES.split(' ').try_for_each(empty)
    }
}

pub struct Architecture;

impl Architecture {
    pub fn base(self) -> usize {
        75
    }
}

pub fn detect_compute_cap() -> Result<Architecture> {
    Ok(Architecture)
}
