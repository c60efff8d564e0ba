//! Launching a kernel without loading the rest of its module.
//!
//! The driver compiles all the PTX that it is given, and a module has each kernel for every dtype, semiring
//! and tile. So it is given a module of one kernel, which is cut from the embedded text at first use.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use dioid_cuda::{Arguments, Grid, Module};

use super::gpu;
use crate::{Device, Result};

/// Launches the kernel of this name.
pub fn launch_named(
    module: &Module,
    name: &str,
    device: &Device,
    grid: Grid,
    arguments: Arguments,
) -> Result<()> {
    Ok(gpu(device)?.launch(alone(module, name), name, grid, arguments)?)
}

/// The module of that kernel alone. It lives as long as the process, as a loaded module does.
fn alone(module: &Module, kernel: &str) -> &'static Module {
    type Kernels = BTreeMap<String, &'static Module>;
    static CUT: RwLock<BTreeMap<&str, Kernels>> = RwLock::new(BTreeMap::new());
    let known = CUT.read().unwrap_or_else(PoisonError::into_inner);
    if let Some(own) = known.get(module.name).and_then(|kernels| kernels.get(kernel)) {
        return own;
    }
    drop(known);
    let (name, ptx) = (format!("{}::{kernel}", module.name), cut(module.ptx, kernel));
    let mut known = CUT.write().unwrap_or_else(PoisonError::into_inner);
    let own = known.entry(module.name).or_default().entry(kernel.to_owned());
    own.or_insert_with(|| Box::leak(Box::new(Module { name: name.leak(), ptx: ptx.leak() })))
}

/// The text without the other kernels, and without the variables that nothing then names.
fn cut(ptx: &str, kernel: &str) -> String {
    const ENTRY: &str = ".visible .entry ";
    let mut pieces = ptx.split(ENTRY);
    let (head, mut code) = (pieces.next().unwrap_or_default(), String::new());
    for piece in pieces {
        if piece.strip_prefix(kernel).is_some_and(|rest| rest.starts_with('(')) {
            code.extend([ENTRY, piece]);
        } else {
            // Functions may follow a kernel.
            code.push_str(after_body(piece));
        }
    }
    let is_needed = |line: &&str| {
        let is_variable = line.starts_with(".global ") || line.starts_with(".shared ");
        let name = line.split([' ', '[', ';']).find(|word| word.starts_with("_Z"));
        name.filter(|_| is_variable).is_none_or(|name| code.contains(name))
    };
    head.split_inclusive('\n').filter(is_needed).chain([&*code]).collect()
}

/// What follows the brace that closes the first one.
fn after_body(text: &str) -> &str {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        byte == b'}' && depth == 0
    });
    end.map_or("", |end| &text[end + 1..])
}
