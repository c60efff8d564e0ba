//! Reading the rows of CTC from its integers.

use dioid_cpu::memory::{self, collected};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, bail};

use super::row::{CtcRow, CtcSize};
use crate::backend::structures::Fault;
use crate::model::checked_lengths;

impl CtcSize {
    /// Checks the targets, the frames' lengths and the targets' lengths, and gives the rows.
    pub fn rows(self, [targets, frames, lengths]: [Input<'_>; 3]) -> Result<Vec<CtcRow>> {
        let rank = targets.shape().len();
        let (is_flat, padded) = (rank == 1, targets.shape()[rank - 1]);
        let frames = checked_lengths(frames, "input_lengths", self.frames)?;
        let longest = if is_flat { usize::MAX } else { padded };
        let lengths = checked_lengths(lengths, "target_lengths", longest)?;
        let sum: u128 = lengths.iter().map(|&length| length as u128).sum();
        if is_flat && sum != padded as u128 {
            bail!(
                Value,
                "",
                "targets has {padded} symbols end to end, but target_lengths add up to {sum}"
            );
        }
        let (targets, mut rows) = (targets.values::<i64>()?, memory::with_capacity(frames.len())?);
        let mut first = 0;
        for (row, (len, symbols)) in frames.into_iter().zip(lengths).enumerate() {
            let place =
                |at| if is_flat { format!("{}", first + at) } else { format!("{row}, {at}") };
            let target = self.checked_target(&targets[first..][..symbols], &place)?;
            rows.push(CtcRow { size: self, len, target });
            first += if is_flat { symbols } else { padded };
        }
        Ok(rows)
    }

    /// A row's target, if its symbols are in range. `place` describes a symbol's position for a message.
    fn checked_target(self, target: &[i64], place: &dyn Fn(usize) -> String) -> Result<Vec<usize>> {
        for (at, &symbol) in target.iter().enumerate() {
            match Fault::unless_below(at, symbol, "C", self.symbols) {
                Err(fault) => bail!(Value, "", "targets[{}] {}", place(at), fault.text),
                Ok(symbol) if symbol == self.blank => {
                    bail!(Value, "", "targets[{}] is {symbol}, which is the blank", place(at))
                }
                Ok(_) => {}
            }
        }
        Ok(collected(target.len(), target.iter().map(|&symbol| symbol as usize))?)
    }
}
