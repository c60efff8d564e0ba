//! `build-kernels`: compiles `kernels/*.cu` to the PTX that the crates embed.
//!
//! A source's first line is `// PTX: FOLDER`, the folder in the repository that gets `<stem>.ptx`.
//! Register spills and local memory are errors. A source that needs local memory, as `sin` and
//! `cos` do for large arguments, says so in a line `// PTX may use local memory.`
//! A struct argument that is indexed at run time needs none if it is `const __grid_constant__`.

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, ptr, thread};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

/// An old release on purpose: a driver refuses PTX that is newer than itself.
const WHEELS: [(&str, &str); 3] = [
    ("nvidia_cuda_nvrtc_cu12", "12.0.140"),
    ("nvidia_cuda_runtime_cu12", "12.0.146"),
    ("nvidia_cuda_nvcc_cu12", "12.0.140"),
];
const COMPILER_VERSION: &str = "V12.0.140";
const CHECKED_ARCHITECTURES: [&str; 3] = ["sm_75", "sm_80", "sm_90"];
const LOCAL_MEMORY_LINE: &str = "// PTX may use local memory.";

pub fn run(root: &Path, arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let mut names: Vec<String> = arguments.map(|word| word.to_string_lossy().into()).collect();
    let check = names.iter().any(|word| word == "--check");
    names.retain(|word| word != "--check");

    let mut sources = Vec::new();
    for path in files_with_extension(&root.join("kernels"), "cu")? {
        let selected = names.is_empty() || names.iter().any(|name| stem(&path) == *name);
        if selected {
            sources.push(Source::read(root, &path)?);
        }
    }
    for name in &names {
        ensure!(sources.iter().any(|source| source.name == *name), "no file kernels/{name}.cu");
    }

    let tools = Tools::find_or_install(root)?;
    if let [source] = &sources[..] {
        build(&tools, source, check).with_context(|| format!("{}.cu", source.name))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut problems = in_processes(&sources, check);
    if names.is_empty() {
        problems.extend(orphans(root, &sources)?);
    }
    for problem in &problems {
        eprintln!("error: {problem}");
    }
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Source {
    name: String,
    text: String,
    ptx: PathBuf,
}

impl Source {
    fn read(root: &Path, path: &Path) -> Result<Self> {
        let name = stem(path);
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}.cu"))?;
        let folder = text.lines().next().and_then(|line| line.strip_prefix("// PTX: "));
        let folder = Path::new(folder.unwrap_or_default().trim());
        ensure!(
            folder.starts_with("crates")
                && folder.components().all(|part| matches!(part, Component::Normal(_))),
            "the first line of kernels/{name}.cu must be `// PTX: FOLDER`, a folder under crates/"
        );
        let ptx = root.join(folder).join(format!("{name}.ptx"));
        Ok(Self { name, text, ptx })
    }
}

fn build(tools: &Tools, source: &Source, check: bool) -> Result<()> {
    let ptx = tools.compile(source)?;
    ensure!(
        ptx.lines().take(10).any(|line| line.ends_with(COMPILER_VERSION)),
        "the compiler is not NVRTC {COMPILER_VERSION}"
    );
    let current = fs::read_to_string(&source.ptx).ok();
    let shown = source.ptx.display();
    if check {
        let advice = "run `cargo xtask build-kernels`";
        let current = current.with_context(|| format!("{shown} is missing: {advice}"))?;
        ensure!(current == ptx, "{shown} is stale: {advice}");
        return tools.assemble(source, &ptx);
    }
    tools.assemble(source, &ptx)?;
    // An untouched file keeps Cargo from rebuilding the crate that embeds it.
    if current.as_ref() != Some(&ptx) {
        fs::create_dir_all(source.ptx.parent().context("no folder for the PTX")?)?;
        fs::write(&source.ptx, &ptx).with_context(|| format!("cannot write {shown}"))?;
        println!("wrote {shown} ({} KiB)", ptx.len().div_ceil(1024));
    }
    Ok(())
}

/// Builds each source in a process of its own, because NVRTC numbers its calls from the start of
/// the process. Returns what went wrong.
fn in_processes(sources: &[Source], check: bool) -> Vec<String> {
    let next = AtomicUsize::new(0);
    let fails = |source: &&Source| {
        let status = std::env::current_exe().and_then(|xtask| {
            let arguments = ["build-kernels", &source.name].into_iter();
            Command::new(xtask).args(arguments.chain(check.then_some("--check"))).status()
        });
        !status.is_ok_and(|status| status.success())
    };
    let work = || {
        let own = std::iter::from_fn(|| sources.get(next.fetch_add(1, Ordering::Relaxed)));
        own.filter(fails).map(|source| format!("{}.cu failed", source.name)).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no job panics")).collect()
    })
}

fn orphans(root: &Path, sources: &[Source]) -> Result<Vec<String>> {
    let found = files_with_extension(&root.join("crates"), "ptx")?;
    Ok(found
        .into_iter()
        .filter(|path| sources.iter().all(|source| source.ptx != *path))
        .map(|path| format!("{} has no source in kernels/: delete it", path.display()))
        .collect())
}

/// The files at any depth below `folder`, sorted.
fn files_with_extension(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files_with_extension(&path, extension)?);
        } else if path.extension().is_some_and(|actual| actual == extension) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// NVRTC, its headers and `ptxas`, from NVIDIA's Python wheels.
struct Tools {
    nvrtc: Library,
    /// NVRTC opens this by its bare name, and so finds the copy that is already loaded.
    _builtins: Library,
    options: Vec<CString>,
    ptxas: PathBuf,
}

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;
type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;

impl Tools {
    fn find_or_install(root: &Path) -> Result<Self> {
        let folder = std::env::var_os("DIOID_CUDA_TOOLS")
            .map_or_else(|| root.join("target/cuda"), PathBuf::from);
        let installed = |(name, version)| folder.join(format!("{name}-{version}.dist-info"));
        if !WHEELS.into_iter().all(|wheel| installed(wheel).is_dir()) {
            eprintln!("installing NVRTC {COMPILER_VERSION} into {}", folder.display());
            let status = Command::new("python3")
                .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"])
                .args(["--no-deps", "--upgrade", "--target"])
                .arg(&folder)
                .args(WHEELS.map(|(name, version)| format!("{name}=={version}")))
                .status()
                .context("cannot start python3")?;
            ensure!(status.success(), "pip cannot install NVIDIA's wheels (x86-64 Linux only)");
        }
        let nvidia = std::path::absolute(folder)?.join("nvidia");
        let open = |name: &str| {
            let path = nvidia.join("cuda_nvrtc/lib").join(name);
            // SAFETY: NVRTC's libraries ask nothing of the process that loads or unloads them.
            unsafe { Library::new(&path) }.with_context(|| format!("cannot load {path:?}"))
        };
        let options = [
            "--gpu-architecture=compute_75".into(),
            "-std=c++17".into(),
            // Generic lambdas are device functions too.
            "-default-device".into(),
            format!("-I{}", root.join("kernels").display()),
            format!("-I{}", nvidia.join("cuda_runtime/include").display()),
        ];
        Ok(Self {
            _builtins: open("libnvrtc-builtins.so.12.0")?,
            nvrtc: open("libnvrtc.so.12")?,
            options: options.into_iter().map(CString::new).collect::<Result<_, _>>()?,
            ptxas: nvidia.join("cuda_nvcc/bin/ptxas"),
        })
    }

    fn compile(&self, source: &Source) -> Result<String> {
        let text = CString::new(&*source.text)?;
        // The bare name keeps the checkout's path out of the output.
        let name = CString::new(format!("{}.cu", source.name))?;
        let options: Vec<_> = self.options.iter().map(|option| option.as_ptr()).collect();
        let mut program = ptr::null_mut();
        // SAFETY: the types are those of nvrtc.h, the strings outlive the calls, and the program
        // is used only between its creation and its destruction.
        let (status, log, ptx) = unsafe {
            let create = self.nvrtc.get::<Create>("nvrtcCreateProgram")?;
            let compile = self.nvrtc.get::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.nvrtc.get::<Destroy>("nvrtcDestroyProgram")?;
            let none = ptr::null();
            let status = create(&mut program, text.as_ptr(), name.as_ptr(), 0, none, none);
            ensure!(status == 0, "nvrtcCreateProgram returned {status}");
            let status = compile(program, options.len().try_into()?, options.as_ptr());
            let log = self.fetch(program, "nvrtcGetProgramLog");
            let ptx = self.fetch(program, "nvrtcGetPTX");
            destroy(&mut program);
            (status, log?, ptx)
        };
        ensure!(status == 0, "NVRTC failed:\n{log}");
        if !log.trim().is_empty() {
            eprintln!("{log}");
        }
        ptx
    }

    /// Calls `<getter>Size`, then `getter`.
    ///
    /// # Safety
    /// `program` is live, and `getter` names one of NVRTC's functions that copy out a text.
    unsafe fn fetch(&self, program: Program, getter: &str) -> Result<String> {
        // SAFETY: such functions have these types, and write as many bytes as they announce.
        let bytes = unsafe {
            let mut size = 0;
            let status = self.nvrtc.get::<Get<usize>>(format!("{getter}Size"))?(program, &mut size);
            ensure!(status == 0, "{getter}Size returned {status}");
            let mut bytes = vec![0; size + 1];
            let status = self.nvrtc.get::<Get<u8>>(getter)?(program, bytes.as_mut_ptr());
            ensure!(status == 0, "{getter} returned {status}");
            bytes
        };
        Ok(CStr::from_bytes_until_nul(&bytes)?.to_string_lossy().into())
    }

    /// Checks that real GPUs can run the PTX, and keep it in registers.
    fn assemble(&self, source: &Source, ptx: &str) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let input = format!("{}.ptx", source.name);
        fs::write(folder.path().join(&input), ptx)?;
        let local_memory = source.text.lines().any(|line| line.trim_end() == LOCAL_MEMORY_LINE);
        for architecture in CHECKED_ARCHITECTURES {
            let output = Command::new(&self.ptxas)
                .current_dir(folder.path())
                .args([&format!("-arch={architecture}"), "-Werror", "--warn-on-spills", &input])
                .args((!local_memory).then_some("--warn-on-local-memory-usage"))
                .output()
                .context("cannot start ptxas")?;
            if !output.status.success() {
                bail!("ptxas for {architecture}:\n{}", String::from_utf8_lossy(&output.stderr));
            }
        }
        Ok(())
    }
}
