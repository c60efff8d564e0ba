//! Every model, through [`Distribution`](dioid_struct::Distribution).

mod accuracy;
mod bands;
mod case;
mod check;
mod ctc;
mod divergences;
mod enumerated;
mod forest;
mod grammars;
mod heads;
mod integers;
mod limits;
mod listing;
mod ranked;
mod recurrences;
mod schedules;
mod second;
mod sizes;
mod special;
