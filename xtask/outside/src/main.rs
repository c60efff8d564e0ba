//! A user's program, which `cargo xtask check-packages` builds outside the workspace.

#[cfg(not(feature = "umbrella"))]
use dioid_semiring::{Result, Semiring, Tensor, grad, matmul};
#[cfg(feature = "umbrella")]
use {
    dioid::semiring::{Semiring, matmul},
    dioid::{Result, Tensor, grad},
};

fn main() -> Result<()> {
    let roads = Tensor::from_vec(vec![0.0f32, 2.0, 5.0, 0.0], [2, 2])?.tracked();
    let trips = matmul(&roads, &roads, &Semiring::MIN_PLUS)?;
    assert_eq!(trips.to_vec::<f32>()?, [0.0, 2.0, 5.0, 0.0]);
    let uses = grad(&matmul(&roads, &roads, &Semiring::LOG)?.sum_all()?, &roads)?;
    assert!((uses.sum_all()?.item::<f32>()? - 8.0).abs() < 1e-5);

    #[cfg(feature = "umbrella")]
    {
        use dioid::rnn::{Cell, Init, LayerOptions};
        use dioid::structured::{Distribution, LinearChain};
        use dioid::{DType, Device, Key, Tree};

        // Without a GPU, asking for one is an error that says so.
        let device = Device::cuda(0).inspect_err(|error| println!("{error}")).unwrap_or(Device::CPU);
        let layer = Init::keras().dtype(DType::F16).layer(&Key::new(0), Cell::LSTM, 2, 2)?.to_device(&device)?.tracked();
        let moves = roads.to_dtype(DType::F16)?.to_device(&device)?;
        let scores = layer.apply(&moves.unsqueeze(0)?, &LayerOptions::new().return_sequences(true))?.outputs;
        let total = LinearChain::new(&scores, &moves)?.log_partition()?.sum_all()?;
        assert!(total.item::<dioid::f16>()?.to_f32() > 4.0);
        assert_eq!(grad(&total, &layer)?.leaves().len(), 3);
    }
    println!("it runs");
    Ok(())
}
