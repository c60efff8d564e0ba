//! Streams run at once, but vector clocks keep what order a real device would guarantee.

/// For each stream, how many of its operations are known to have ended.
#[derive(Clone, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    fn get(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    fn slot(&mut self, stream: usize) -> &mut u64 {
        self.0.resize(self.0.len().max(stream + 1), 0);
        &mut self.0[stream]
    }

    pub fn tick(&mut self, stream: usize) {
        *self.slot(stream) += 1;
    }

    pub fn join(&mut self, other: &Self) {
        for (stream, &ticks) in other.0.iter().enumerate() {
            *self.slot(stream) = self.get(stream).max(ticks);
        }
    }

    /// A stream on which `other` has an operation that this clock has not seen end.
    pub fn behind(&self, other: &Self) -> Option<usize> {
        (0..other.0.len()).find(|&stream| other.get(stream) > self.get(stream))
    }
}

/// The last operations of each stream that wrote and that read a buffer. Allocating and freeing are writes.
#[derive(Default)]
pub struct History {
    writes: Clock,
    reads: Clock,
}

impl History {
    /// Notes a use by `stream`, whose clock is `now`.
    pub fn note(&mut self, stream: usize, now: &Clock, writes: bool) -> Result<(), String> {
        let written = now.behind(&self.writes).map(|other| (other, "wrote or allocated"));
        let read = now.behind(&self.reads).filter(|_| writes).map(|other| (other, "read"));
        if let Some((other, verb)) = written.or(read) {
            return Err(format!(
                "stream {stream} does not wait for stream {other}, which {verb} this buffer"
            ));
        }
        *(if writes { &mut self.writes } else { &mut self.reads }).slot(stream) = now.get(stream);
        Ok(())
    }
}
