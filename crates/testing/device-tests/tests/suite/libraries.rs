//! Finding the driver and cuBLAS. A decoy loads but fails if it is called, so a product that succeeds on
//! the simulator has called the right libraries.

use cuda_sim::Mock::{Broken, Decoy, Library, Python};
use cuda_sim::Rig;
use dioid::{DType, Device, Result, Tensor};
use testkit::{assert_error, values};

fn product() -> Result<Tensor> {
    let x = Tensor::ones([2, 3], DType::F32)?.to_device(&Device::cuda(0)?)?;
    x.matmul(&x.transpose(0, 1)?)
}

fn works(rig: Rig) {
    rig.test(|| {
        assert_eq!(values(&product().unwrap()), [3.0; 4]);
        assert_eq!(cuda_sim::counts().products, 1);
    });
}

const NO_CUBLAS: Rig = Rig { cublas: false, ..Rig::FULL };

#[test]
fn the_driver_comes_before_the_toolkits_stub_and_must_be_recent() {
    works(Rig { files: &[("libcuda.so", Decoy)], ..Rig::FULL });
    Rig { version: 11_080, ..Rig::FULL }.test(|| {
        assert_error(Device::cuda(0), &["the driver is for CUDA 11", "525 or later"]);
    });
}

#[test]
fn cublas_is_the_newest_that_the_driver_runs() {
    let too_new = &[("libcublas.so.13", Decoy), ("libcublas.so", Decoy)];
    works(Rig { version: 12_090, files: too_new, ..Rig::FULL });
    let both = &[("libcublas.so.13", Library), ("libcublas.so.12", Decoy), ("libcublas.so", Decoy)];
    works(Rig { version: 13_000, files: both, ..Rig::FULL });
    works(Rig { version: 14_010, ..Rig::FULL });

    let unversioned = Rig { files: &[("libcublas.so.12", Broken)], ..Rig::FULL };
    works(unversioned);
    Rig { cublas_version: 13, ..unversioned }.test(|| {
        assert_error(product(), &["libcublas.so is of CUDA 13", "needs the cuBLAS of CUDA 12"]);
    });
}

#[test]
fn cublas_is_found_where_pip_installs_it() {
    let environment = &[
        ("venv/lib/python3.12/site-packages/nvidia/cublas/lib/libcublas.so.12", Library),
        ("venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcublas.so.13", Decoy),
    ];
    works(Rig { files: environment, ..NO_CUBLAS });
    let interpreter = &[("bin/python3", Python), ("site/nvidia/cu13/lib/libcublas.so.13", Library)];
    works(Rig { version: 13_000, files: interpreter, ..NO_CUBLAS });
    let unneeded = &[("bin/python3", Python), ("site/nvidia/cublas/lib/libcublas.so.12", Decoy)];
    works(Rig { files: unneeded, ..Rig::FULL });
}
