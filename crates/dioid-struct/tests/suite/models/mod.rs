//! Every model, through [`Distribution`](dioid_struct::Distribution).

mod accuracy;
mod case;
mod chains;
mod check;
mod ctc;
mod enumerated;
mod forest;
mod integers;
mod limits;
mod listing;
mod recurrences;
mod sizes;
mod special;
