//! Pinned memory on the host, which is never freed.

#![allow(non_snake_case)]

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::driver::{Out, give};
use crate::memory::Region;
use crate::state::*;
use crate::streams::Clock;

#[derive(Default)]
pub struct Pinned {
    ranges: Vec<Range<usize>>,
    /// The device's address of each that is mapped.
    mapped: HashMap<usize, u64>,
    /// By their starts, the ends of the ranges that were last uploaded, and the clocks of those uploads.
    uploads: BTreeMap<usize, (usize, Clock)>,
}

impl State {
    /// Notes that the operation in progress reads these bytes.
    ///
    /// The host writes them unseen. So any second upload of pinned bytes counts as overwriting them, which the
    /// host may do only once it has waited for the first.
    pub fn read_from_host(&mut self, bytes: Range<usize>) -> std::result::Result<(), String> {
        let Pinned { ranges, uploads, .. } = &mut self.pinned;
        if !ranges.iter().any(|range| range.contains(&bytes.start) && bytes.end <= range.end) {
            self.counts.waits += 1;
            return Ok(());
        }
        while let Some((&start, (end, clock))) = uploads.range(..bytes.end).next_back()
            && *end > bytes.start
        {
            if let Some(stream) = self.host.behind(clock) {
                return Err(format!(
                    "pinned memory is reused while stream {stream} may be reading it"
                ));
            }
            uploads.remove(&start);
        }
        uploads.insert(bytes.start, (bytes.end, self.streams[self.running - 1].clock.clone()));
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(start: Out<'_, usize>, bytes: usize, flags: u32) -> u32 {
    const MAPPED: u32 = 2;
    give(start, |state| {
        state.context().and(state.unsafe_in_captures("pinning memory"))?;
        let start = if flags & MAPPED == 0 {
            vec![0u8; bytes].leak().as_mut_ptr().expose_provenance()
        } else {
            let mut region = Region::holding(vec![0; bytes]);
            let (start, address) = (region.as_mut_ptr().expose_provenance(), state.insert(region)?);
            state.pinned.mapped.insert(start, address);
            start
        };
        state.pinned.ranges.push(start..start + bytes);
        Ok(start)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(
    address: Out<'_, u64>,
    start: usize,
    _flags: u32,
) -> u32 {
    give(address, |state| {
        let address = state.pinned.mapped.get(&start).copied();
        address.ok_or_else(|| Failure(INVALID_VALUE, format!("{start:#x} starts no mapped memory")))
    })
}
