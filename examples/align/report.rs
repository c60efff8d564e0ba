//! An alignment as text.

use std::io::{self, Write};

use common::excerpt;

use crate::aligned::{Aligned, Column};
use crate::fasta::Record;

const COLUMNS_A_LINE: usize = 60;

pub fn write(records: [&Record; 2], aligned: &Aligned, out: &mut dyn Write) -> io::Result<()> {
    let letter = |column: &Column, side: usize| {
        column.places[side].map_or('-', |place| char::from(records[side].letters[place]))
    };
    let is_equal = |column: &Column| letter(column, 0) == letter(column, 1);
    for (label, Record { name, letters }) in ["a", "b"].into_iter().zip(records) {
        writeln!(out, "{label}: {}, of length {}", excerpt(name), letters.len())?;
    }
    let Aligned { columns, score, log_partition, entropy, .. } = aligned;
    let equal = columns.iter().filter(|column| is_equal(column)).count();
    let gaps = columns.iter().filter(|column| column.places.contains(&None)).count();
    let other = columns.len() - equal - gaps;
    writeln!(out, "Best score {score}: {equal} equal, {other} different, {gaps} facing gaps")?;
    writeln!(out, "Over all alignments: log Z {log_partition:.2}, entropy {entropy:.2} nats")?;

    let mut done = [0, 0];
    for block in columns.chunks(COLUMNS_A_LINE) {
        let line = |of: &dyn Fn(&Column) -> char| block.iter().map(of).collect::<String>();
        let [a, b] = [0, 1].map(|side| {
            done[side] = block
                .iter()
                .rev()
                .find_map(|column| column.places[side])
                .map_or(done[side], |place| place + 1);
            format!("{} {}", line(&|column| letter(column, side)), done[side])
        });
        let marks = line(&|column| if is_equal(column) { '|' } else { ' ' });
        let tenths = line(&|column| {
            char::from_digit((column.probability * 10.0).round() as u32, 10).unwrap_or('*')
        });
        writeln!(out, "\na {a}\n{}\nb {b}\np {tenths}", format!("  {marks}").trim_end())?;
    }
    writeln!(out, "\np is each column's posterior probability in tenths, and * is 0.95 or more")
}
