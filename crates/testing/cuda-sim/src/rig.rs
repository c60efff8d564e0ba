//! Starting a process on the simulator, and asking the simulator from inside it.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs, thread};

use libloading::Library;

use crate::state::Counts;

/// Holds the rig of a process that runs on the simulator.
const MARK: &str = "CUDA_SIM_RIG";

/// What a simulated machine has.
#[derive(Clone, Copy, Debug)]
pub struct Rig {
    /// Whether the driver's library is installed.
    pub driver: bool,
    /// Whether cuBLAS is.
    pub cublas: bool,
    /// The number of devices.
    pub devices: usize,
    /// Whether they have memory pools.
    pub pools: bool,
    /// The driver's CUDA version.
    pub version: u32,
    /// The major version that cuBLAS reports.
    pub cublas_version: u32,
    /// More files, by their paths in the rig's folder. That folder is first on the loader's path, its
    /// `bin` is the whole `PATH`, and its `venv` is the active Python environment.
    pub files: &'static [(&'static str, Mock)],
}

/// What a file of a [`Rig`] is.
#[derive(Clone, Copy, Debug)]
pub enum Mock {
    /// The simulator.
    Library,
    /// A copy of it, with a state of its own. It loads, but does not work with the other libraries.
    Decoy,
    /// An empty file. It ends the loader's search, and so hides a real library.
    Broken,
    /// A program that prints the path of the rig's folder `site`, as Python would its `sys.path`.
    Python,
}

impl Mock {
    fn write(self, path: &Path, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        match self {
            Self::Library => symlink(shared_library()?, path),
            Self::Decoy => fs::copy(shared_library()?, path).map(drop),
            Self::Broken => fs::write(path, ""),
            Self::Python => {
                fs::write(path, format!("#!/bin/sh\necho '{}/site'\n", folder.display()))?;
                fs::set_permissions(path, fs::Permissions::from_mode(0o755))
            }
        }
    }
}

impl Rig {
    /// Everything, and two devices.
    pub const FULL: Self = Self {
        driver: true,
        cublas: true,
        devices: 2,
        pools: true,
        version: 12_000,
        cublas_version: 12,
        files: &[],
    };

    /// Runs a command on this machine.
    ///
    /// # Errors
    /// If the shared library is not beside this program, or the command cannot start.
    pub fn output(self, command: &mut Command) -> io::Result<Output> {
        let folder = tempfile::tempdir()?;
        let [driver, cublas] = [self.driver, self.cublas]
            .map(|is_present| if is_present { Mock::Library } else { Mock::Broken });
        let mut files = HashMap::from([
            ("libcuda.so.1", driver),
            ("libcuda.so", driver),
            ("libcublas.so.13", Mock::Broken),
            ("libcublas.so.12", cublas),
            ("libcublas.so", cublas),
        ]);
        files.extend(self.files.iter().copied());
        for (name, mock) in files {
            mock.write(&folder.path().join(name), folder.path())?;
        }
        let others = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let others = env::split_paths(&others).filter(|path| !path.as_os_str().is_empty());
        let paths = env::join_paths([folder.path().to_owned()].into_iter().chain(others));
        command
            .env("LD_LIBRARY_PATH", paths.map_err(io::Error::other)?)
            .env("CUDA_SIM_DEVICES", self.devices.to_string())
            .env("CUDA_SIM_POOLS", u8::from(self.pools).to_string())
            .env("CUDA_SIM_VERSION", self.version.to_string())
            .env("CUDA_SIM_CUBLAS", self.cublas_version.to_string())
            .env("PATH", folder.path().join("bin"))
            .env("VIRTUAL_ENV", folder.path().join("venv"))
            .env_remove("CONDA_PREFIX")
            .env(MARK, format!("{self:?}"))
            .output()
    }

    /// Runs the calling test again on this machine, in a process of its own, where this call runs `body`.
    ///
    /// # Panics
    /// If `body` does, or leaves a fault.
    pub fn test(self, body: impl FnOnce()) {
        match env::var(MARK) {
            Ok(rig) if rig == format!("{self:?}") => {
                body();
                self.assert_no_fault();
            }
            Ok(_) => {}
            Err(_) => self.rerun_test(),
        }
    }

    fn assert_no_fault(self) {
        assert_eq!(self.driver.then(take_fault).flatten(), None);
    }

    fn rerun_test(self) {
        let name = thread::current().name().expect("a test's thread has its name").to_owned();
        let mut command = Command::new(env::current_exe().expect("the test has a path"));
        let output =
            self.output(command.args([&name, "--exact", "--nocapture"])).expect("the rig starts");
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(
            output.status.success() && stdout.contains(" 1 passed"),
            "on {self:?}:\n{stdout}{stderr}"
        );
    }
}

/// Cargo leaves it among the dependencies. A copy beside a program may be older.
fn shared_library() -> io::Result<PathBuf> {
    let program = env::current_exe()?;
    let mut places = ["deps/libcuda_sim.so", "../deps/libcuda_sim.so", "libcuda_sim.so"]
        .into_iter()
        .map(|name| program.with_file_name(name));
    places
        .find(|path| path.is_file())
        .ok_or_else(|| io::Error::other("libcuda_sim.so is not beside the program"))
}

/// Whether a [`Rig`] started this process.
pub fn is_simulated() -> bool {
    env::var_os(MARK).is_some()
}

/// A function of the loaded simulator, whose state is not that of this Rust library.
///
/// # Safety
/// `F` is its type.
unsafe fn function<F: Copy>(name: &str) -> F {
    static LOADED: LazyLock<Library> = LazyLock::new(|| {
        assert!(is_simulated(), "only a process that a rig started has a simulator");
        // SAFETY: this is the simulator, which does nothing as it loads.
        unsafe { Library::new("libcuda.so.1") }.expect("the rig links it")
    });
    // SAFETY: the caller's promise, and the library is never unloaded.
    *unsafe { LOADED.get::<F>(name) }.expect("the simulator exports it")
}

/// What the simulator has done so far.
pub fn counts() -> Counts {
    // SAFETY: that is its type.
    (unsafe { function::<extern "C" fn() -> Counts>("cudaSimCounts") })()
}

/// Lets this many allocations succeed, and no more.
pub fn fail_allocations_after(successes: u64) {
    // SAFETY: that is its type.
    (unsafe { function::<extern "C" fn(u64)>("cudaSimAllow") })(successes);
}

/// Refuses any allocation that would leave more than this many bytes live.
pub fn cap_memory(bytes: u64) {
    // SAFETY: that is its type.
    (unsafe { function::<extern "C" fn(u64)>("cudaSimCap") })(bytes);
}

/// The idle bytes that each pool may keep, in the order of their creation.
pub fn pool_thresholds() -> Vec<u64> {
    // SAFETY: that is its type.
    let of = unsafe { function::<extern "C" fn(usize, &mut u64) -> u32>("cudaSimPoolThreshold") };
    let threshold =
        |pool| Some(0).and_then(|mut bytes| (of(pool, &mut bytes) == 0).then_some(bytes));
    (1..).map_while(threshold).collect()
}

/// The fault that has stopped the devices, if any. They then work again, as real ones would not.
pub fn take_fault() -> Option<String> {
    // SAFETY: that is its type, and it gives null or a C string that is never freed.
    unsafe {
        let text = function::<extern "C" fn() -> *const c_char>("cudaSimTakeFault")();
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
