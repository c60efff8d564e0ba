//! Copies to a device that the host does not wait for.
//!
//! The driver may wait for a stream before it copies from ordinary memory, but never for a copy from pinned memory.
//! So the bytes pass through a ring of pinned segments, and the host waits only if it has gone all the way round
//! before the device has read them.

use cudarc::driver::sys::CUstream;

use crate::api::output;
use crate::stream::Event;
use crate::{Result, Stream};

const SEGMENTS: usize = 8;
const SEGMENT_BYTES: usize = 8 << 20;

/// Each copy starts at a multiple of this.
const ALIGNMENT: usize = 256;

#[derive(Default)]
pub struct Staging {
    /// They are pinned as they are needed, and never freed. The last is being filled.
    segments: Vec<Segment>,
    /// Its bytes that are taken.
    filled: usize,
}

struct Segment {
    start: *mut u8,
    /// For each stream that reads it, the place behind its last copy.
    readers: Vec<(CUstream, Event)>,
}

impl Staging {
    /// # Safety
    /// `to` is an address on the stream's device, with room for the bytes.
    pub unsafe fn upload(&mut self, mut to: u64, from: &[u8], stream: Stream) -> Result<()> {
        let ((_bound, raw), driver) = (stream.bound()?, stream.gpu.card.driver);
        for part in from.chunks(SEGMENT_BYTES) {
            if self.segments.is_empty() || self.filled + part.len() > SEGMENT_BYTES {
                self.advance(stream)?;
            }
            let segment = self.segments.last_mut().expect("there is one by now");
            let room = segment.start.wrapping_add(self.filled);
            self.filled += part.len().next_multiple_of(ALIGNMENT);
            // SAFETY: the room lies in the segment, no queued copy reads it, and the caller vouches for `to`.
            unsafe {
                room.copy_from_nonoverlapping(part.as_ptr(), part.len());
                driver.cuMemcpyHtoDAsync_v2(to, room.cast(), part.len(), raw)?;
            }
            let mark = stream.mark()?;
            segment.readers.retain(|(reader, _)| *reader != raw);
            segment.readers.push((raw, mark));
            to += part.len() as u64;
        }
        Ok(())
    }

    /// Goes on to a segment that no queued copy reads. The caller has bound the context.
    fn advance(&mut self, stream: Stream) -> Result<()> {
        if self.segments.len() < SEGMENTS {
            let driver = stream.gpu.card.driver;
            // SAFETY: the call writes the pointer.
            let start = unsafe { output(|start| driver.cuMemHostAlloc(start, SEGMENT_BYTES, 0)) };
            let start = start
                .map_err(|error| error.map(|cause| format!("cannot pin host memory: {cause}")))?;
            self.segments.push(Segment { start: start.cast(), readers: Vec::new() });
        } else {
            self.segments[0].readers.iter().try_for_each(|(_, mark)| mark.synchronize())?;
            self.segments[0].readers.clear();
            self.segments.rotate_left(1);
        }
        self.filled = 0;
        Ok(())
    }
}
