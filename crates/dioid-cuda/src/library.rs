//! Finding the driver, and a cuBLAS that works with it. Nothing about the machine that built the
//! program plays a part.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use libloading::Library;

use crate::api::{Cublas, Driver, output};
use crate::{Error, Result, pip};

/// The oldest major version of CUDA whose driver takes the embedded PTX.
const OLDEST: i32 = 12;

pub fn driver() -> Result<&'static Driver> {
    static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(find_driver);
    DRIVER.as_ref().map_err(Clone::clone)
}

pub fn cublas() -> Result<&'static Cublas> {
    static CUBLAS: LazyLock<Result<Cublas>> = LazyLock::new(find_cublas);
    CUBLAS.as_ref().map_err(Clone::clone)
}

fn find_driver() -> Result<Driver> {
    // Only a driver installs the versioned name. The other may be the toolkit's stub, which fails every call.
    let names = if cfg!(windows) { &["nvcuda.dll"][..] } else { &["libcuda.so.1", "libcuda.so"] };
    let (mut search, advice) = (Search::default(), "install NVIDIA's driver, 525 or later");
    let Some(driver) = names.iter().find_map(|name| search.open(name.as_ref(), Driver::new)) else {
        return Err(search.failure(advice));
    };
    match major_version(&driver)? {
        OLDEST.. => Ok(driver),
        major => Err(Error::Device(format!("the driver is for CUDA {major}; {advice}"))),
    }
}

fn major_version(driver: &Driver) -> Result<i32> {
    // SAFETY: the call writes the version, and needs no `cuInit`.
    Ok(unsafe { output(|version| driver.cuDriverGetVersion(version)) }? / 1000)
}

/// A driver runs the cuBLAS of its own major version and of older ones, so 13 needs driver 580. The
/// loader's path comes before pip's folders, and within each the newest comes first.
fn find_cublas() -> Result<Cublas> {
    let (newest, mut search) = (major_version(driver()?)?, Search::default());
    let majors = || (OLDEST..=newest).rev();
    let found = majors()
        .find_map(|major| search.open(file_name("cublas", major).as_ref(), Cublas::new))
        .or_else(|| search.unversioned_cublas(newest))
        .or_else(|| {
            pip::package_folders()
                .find_map(|packages| majors().find_map(|major| search.pip_cublas(&packages, major)))
        });
    found.ok_or_else(|| {
        let versions = majors().map(|major| major.to_string()).collect::<Vec<_>>().join(" or ");
        search.failure(&format!(
            "this driver needs the cuBLAS of CUDA {versions}, from the toolkit or `pip install nvidia-cublas-cu12`"
        ))
    })
}

fn file_name(library: &str, major: i32) -> String {
    if cfg!(windows) {
        format!("{library}64_{major}.dll")
    } else {
        format!("lib{library}.so.{major}")
    }
}

/// Why each library that was tried is of no use.
#[derive(Default)]
struct Search(Vec<String>);

impl Search {
    fn load(&mut self, name: &OsStr) -> Option<Library> {
        // SAFETY: NVIDIA's libraries ask nothing of the process that loads them.
        let library = unsafe { Library::new(name) }.inspect_err(|error| {
            let reason = std::error::Error::source(error).unwrap_or(error);
            self.0.push(format!("cannot load {} ({reason})", name.display()));
        });
        library.ok()
    }

    fn open<T>(
        &mut self,
        name: &OsStr,
        table: unsafe fn(Library) -> std::result::Result<T, &'static str>,
    ) -> Option<T> {
        // SAFETY: a library of this name is NVIDIA's.
        let table = unsafe { table(self.load(name)?) };
        table
            .inspect_err(|function| self.0.push(format!("{} lacks {function}", name.display())))
            .ok()
    }

    /// The name without a version may stand for any.
    fn unversioned_cublas(&mut self, newest: i32) -> Option<Cublas> {
        let name = libloading::library_filename("cublas");
        let cublas = self.open(&name, Cublas::new)?;
        match cublas.major_version() {
            Some(major) if (OLDEST..=newest).contains(&major) => return Some(cublas),
            Some(major) => self.0.push(format!("{} is of CUDA {major}", name.display())),
            None => self.0.push(format!("{} does not tell its version", name.display())),
        }
        None
    }

    fn pip_cublas(&mut self, packages: &Path, major: i32) -> Option<Cublas> {
        pip::cublas_folders(major).into_iter().find_map(|folder| {
            let [path, lt] = ["cublas", "cublasLt"]
                .map(|name| packages.join(&folder).join(file_name(name, major)));
            if !path.is_file() {
                return None;
            }
            // cuBLAS needs its own cuBLASLt. Unless that is open already, Windows does not find it, and
            // Linux prefers another release's on `LD_LIBRARY_PATH`.
            let _lt = lt.is_file().then(|| self.load(lt.as_os_str()));
            self.open(path.as_os_str(), Cublas::new)
        })
    }

    fn failure(&self, advice: &str) -> Error {
        Error::Device(format!("{}; {advice}", self.0.join("; ")))
    }
}
