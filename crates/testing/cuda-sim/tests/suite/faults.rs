//! One faulty kernel for each check.

use cuda_sim::{Rig, take_fault};

use crate::client::Fixture;

pub const PTX: &str = include_str!("../ptx/sim_faults.ptx");

/// Runs a kernel on 256 integers that are all 1.
fn fault(fixture: &Fixture, name: &str, blocks: u32, threads: u32, n: i64) -> Option<String> {
    let arguments = [&[fixture.upload(&[1; 256])][..], &[n as u64], &[0, 0]];
    fixture.launch(name, [[blocks, 1, 1], [threads, 1, 1]], 128, &arguments).unwrap();
    take_fault()
}

#[test]
fn each_fault_is_found_and_its_harmless_neighbour_is_not() {
    // The kernel, its blocks and threads, a faulty argument, a harmless one, and the message.
    let table = [
        ("write_at", 1, 2, 255, Some(254), "thread [1, 0, 0]: out of bounds"),
        ("read_at", 1, 1, -1, Some(255), "out of bounds"),
        ("atomic_at", 2, 2, 256, Some(255), "out of bounds"),
        ("misaligned_vector", 1, 1, 2, Some(4), "misaligned: 16 bytes"),
        ("shared_overrun", 1, 32, 1, Some(0), "thread [31, 0, 0]: out of bounds"),
        ("dynamic_shared", 1, 32, 32, Some(31), "at offset 128 of 128"),
        ("dynamic_shared", 1, 16, 16, Some(15), "never written"),
        ("stale_shared", 2, 32, 0, None, "block [1, 0, 0], thread [0, 0, 0]: it reads 4 bytes"),
        ("local_array", 1, 1, 64, Some(0), "out of bounds"),
        ("local_array", 1, 1, 1, Some(0), "never written"),
        ("parameter_overrun", 1, 1, 4, Some(3), "out of bounds"),
        ("same_element", 1, 4, 2, Some(1), "it writes what thread 0 wrote"),
        ("blocks_collide", 2, 1, 0, None, "it writes what another block wrote"),
        ("atomic_and_plain", 1, 2, 0, None, "a race"),
        ("read_then_overwrite", 1, 2, 0, None, "it writes what thread 0 read"),
        ("barrier_between_blocks", 2, 1, 0, None, "it writes what another block read"),
        ("missing_barrier", 1, 64, 2, Some(1), "it reads what thread 0 wrote"),
        ("reader_between", 1, 32, 0, None, "it writes what thread 1 read"),
        ("shuffle_is_no_barrier", 1, 32, 1, Some(0), "it reads what thread 1 wrote"),
        ("cached_read_of_own_write", 1, 1, 0, Some(2), "read-only cache"),
        ("skipped_barrier", 1, 8, 7, Some(8), "thread [7, 0, 0]: it misses this barrier"),
        ("different_barriers", 1, 8, 4, Some(8), "thread [4, 0, 0]: it misses this barrier"),
        ("skipped_shuffle", 1, 32, 31, Some(32), "a member of its shuffle or vote misses it"),
        ("shuffle_outside_mask", 1, 2, 1, Some(3), "not among the members"),
        ("shuffle_from_absent_lane", 1, 2, 3, None, "it reads lane 2"),
        ("divide", 1, 1, 0, Some(1), "it divides by 0"),
        ("trapping", 1, 4, 3, Some(4), "thread [3, 0, 0]: it traps"),
    ];
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        for (name, blocks, threads, faulty, harmless, expected) in table {
            let found = fault(&fixture, name, blocks, threads, faulty).unwrap_or_default();
            assert!(
                found.starts_with(&format!("{name}, PTX line ")) && found.contains(expected),
                "{name}: {found}"
            );
            assert_eq!(harmless.and_then(|n| fault(&fixture, name, blocks, threads, n)), None);
        }
    });
}

#[test]
fn a_fault_names_its_line_and_comes_out_of_every_later_call() {
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        let address = fixture.allocate(8);
        fixture.run("write_at", 1, 1, &[address, 0]);
        fixture.run("read_at", 1, 1, &[address, 1]);
        let message = fixture.synchronize().unwrap_err();
        assert!(
            message.ends_with("it reads 4 bytes at offset 4 that were never written"),
            "{message}"
        );
        assert_eq!(fixture.synchronize().err(), take_fault());
        let line: usize = message.split([' ', ',']).nth(4).unwrap().parse().unwrap();
        assert!(PTX.lines().nth(line - 1).unwrap().contains("ld.global"));
    });
}

#[test]
fn launch_limits_hold() {
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        let arguments = [&[fixture.upload(&[0; 1024])][..], &[0]];
        for (name, grid, block, shared, expected) in [
            ("write_at", [0, 1, 1], [1, 1, 1], 0, "the grid"),
            ("write_at", [1 << 31, 1, 1], [1, 1, 1], 0, "the grid"),
            ("write_at", [1, 65_536, 1], [1, 1, 1], 0, "the grid"),
            ("write_at", [1, 1, 65_536], [1, 1, 1], 0, "the grid"),
            ("write_at", [1, 1, 1], [33, 32, 1], 0, "the block"),
            ("write_at", [1, 1, 1], [1, 1, 65], 0, "the block"),
            ("bounded", [1, 1, 1], [65, 1, 1], 0, "the block"),
            ("large_shared", [1, 1, 1], [1, 1, 1], 16_385, "49153 bytes"),
            ("absent", [1, 1, 1], [1, 1, 1], 0, "no kernel"),
        ] {
            let message = fixture.launch(name, [grid, block], shared, &arguments).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
        fixture.launch("large_shared", [[1; 3]; 2], 16_384, &arguments).unwrap();
        fixture.run("write_at", 1, 1024, &[arguments[0][0], 0]);
    });
}
