//! Correct kernels whose threads work together.

use cuda_sim::Rig;

use crate::client::Fixture;

const PTX: &str = include_str!("../ptx/sim_threads.ptx");

#[test]
fn tiles_and_reductions() {
    Rig::FULL.test(|| {
        let (fixture, n) = (Fixture::new(PTX), 32);
        let a: Vec<_> = (0..n * n).map(|i| (i % 7) as f32).collect();
        let [left, right, out] =
            [fixture.upload(&a), fixture.allocate(4096), fixture.allocate(4096)];
        fixture.run("fill", 3, 50, &[right, 1024, 2f32.to_bits().into()]);
        fixture
            .launch("matmul", [[2, 2, 1], [16, 16, 1]], 0, &[&[left], &[right], &[out], &[32]])
            .unwrap();
        let expected = a.chunks(n).flat_map(|row| vec![2.0 * row.iter().sum::<f32>(); n]);
        assert_eq!(fixture.download::<f32>(out, n * n), expected.collect::<Vec<_>>());

        fixture.run("block_sum", 2, 128, &[fixture.upload(&(0..256).collect::<Vec<i32>>()), out]);
        assert_eq!(fixture.download::<i32>(out, 2), [(0..128).sum::<i32>(), (128..256).sum()]);
    });
}

#[test]
fn shuffles_votes_and_counting_barriers() {
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        let out = fixture.allocate(64 * 13 * 4);
        fixture.run("collectives", 1, 64, &[out]);
        for (found, t) in fixture.download::<u32>(out, 64 * 13).chunks(13).zip(0u32..) {
            let (first, lane) = (t / 32 * 32, t % 32);
            let sources = [
                if lane < 29 { t + 3 } else { t },
                if lane >= 3 { t - 3 } else { t },
                t ^ 5,
                t / 8 * 8 + 2,
                t ^ 1,
            ];
            let ballot = (0..32).filter(|lane| (first + lane) % 3 == 0).map(|lane| 1 << lane).sum();
            let halves = if lane < 16 { 10 * (first + 1) } else { 10 * (first + 17) + 1 };
            assert_eq!(found[..5], sources.map(|source| 10 * source));
            assert_eq!(found[5..12], [ballot, (t >= 32).into(), (t < 32).into(), 22, 1, 0, halves]);
            let peers = (0..32).filter(|other| other % 3 == lane % 3).map(|other| 1 << other);
            assert_eq!(found[12], peers.sum::<u32>());
        }
    });
}

#[test]
fn atomics_calls_and_constants() {
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        let sums @ [single, double, small, large] =
            [4, 8, 28, 8].map(|bytes| fixture.upload(&vec![0u8; bytes]));
        fixture.run("atomics", 2, 10, &sums);
        assert_eq!(
            (fixture.download::<f32>(single, 1)[0], fixture.download::<f64>(double, 1)[0]),
            (10.0, 5.0)
        );
        assert_eq!(fixture.download::<i32>(small, 7), [-14, 19, 255, 9, 1, 1, 20]);
        assert_eq!(fixture.download::<u64>(large, 1), [190 << 32]);

        // The last word holds a shift of -1, and asks to negate.
        let out = fixture.allocate(48);
        fixture
            .launch("lookup", [[1; 3], [6, 1, 1]], 0, &[&[1, 2, 3, 4, 5, 6, 0x1_ffff], &[out]])
            .unwrap();
        let expected = [2, 3, 5, 7, 11, 13]
            .into_iter()
            .zip(0..)
            .map(|(prime, t)| -(t * prime + (1 << t) * (t + prime)));
        assert_eq!(fixture.download::<i64>(out, 6), expected.collect::<Vec<i64>>());
    });
}
