//! A lattice's recurrence, as constant data.
//!
//! Each *point* `(i, j)` has the same few *states*. A state sums its *moves*, each of which comes from a state
//! of the point above, of the point to the left, of the one between those, or from an earlier state of its own point:
//!
//! ```text
//! state(i, j) = factor(i, j) ⊗ ⊕ over the state's moves of (source(i - di, j - dj) ⊗ weight(i, j))
//! ```
//!
//! Factors and weights are read from *tables* of scores. Of moves that tie, the first is taken.

/// Loops over these are unrolled, and a witness has two bits for each state.
pub const MOST_STATES: usize = 7;
pub const MOST_MOVES: usize = 4;
pub const MOST_TABLES: usize = 5;

pub struct Rules {
    pub tables: &'static [Table],
    pub states: &'static [State],
    /// Whether points lie between the items, so that each axis has one more point than items.
    pub is_between: bool,
    /// What holds the one structure without parts, for the moves into the first point. It lies above the lattice.
    pub start: Source,
    /// The state of the last point that holds the total.
    pub end: usize,
    /// The state that sums, along each line `i`, the structures that end there if the lattice is *local*.
    pub tally: Option<usize>,
    pub band: Band,
    pub encoding: Encoding,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub family: Family,
}

/// Which choices and indices a lattice has on a device, where its own functions cannot run. `kernels/lattice.cuh` has
/// the same order.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Warping,
    Monotonic,
    Transducer,
    LinearGaps,
    AffineGaps,
}

/// How a band of `w` restricts `j - i`, for the lengths `n` and `m`.
#[derive(Clone, Copy, PartialEq)]
pub enum Band {
    /// From `-w` to `w`.
    Straight,
    /// From `-w - max(0, n - m)` to `w + max(0, m - n)`.
    Widened,
    /// The same, where no structure can leave it anyway. It only spares work, so it needs no mask.
    Implied,
}

/// How a structure is written as indices.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    /// `[i, j]` for each part that depends on either, in order, with -1 for the one that it does not depend on.
    Steps,
    /// For each `j`, the `i` of the main score that it uses.
    Lines,
}

/// A score for each point. Outside the input's extent, and outside the band, it is -inf.
#[derive(Clone, Copy)]
pub struct Table {
    /// Without one, the scores are 0.
    pub input: Option<usize>,
    /// Whether it depends on `i`, and on `j`.
    pub varies: [bool; 2],
    /// A point reads the input at its own indices less these.
    pub shift: [usize; 2],
    /// The columns that the input has beyond `M`.
    pub extra: usize,
    /// Whether a move uses the score twice. Only a constant may be.
    pub is_doubled: bool,
}

impl Table {
    /// As a factor, it keeps a state inside the band. It must be the last table.
    pub const BAND: Self = Self { input: None, ..Self::matrix(0) };

    pub const fn matrix(input: usize) -> Self {
        Self { input: Some(input), varies: [true; 2], shift: [0; 2], extra: 0, is_doubled: false }
    }

    /// The scores of the items along one axis.
    pub const fn along(axis: usize, input: usize) -> Self {
        Self { varies: [axis == 0, axis == 1], ..Self::matrix(input) }
    }

    /// One score for all points.
    pub const fn constant(input: usize) -> Self {
        Self { varies: [false; 2], ..Self::matrix(input) }
    }

    pub const fn shifted(self, shift: [usize; 2]) -> Self {
        Self { shift, ..self }
    }

    pub const fn doubled(self) -> Self {
        Self { is_doubled: true, ..self }
    }

    #[inline(always)]
    pub const fn is_matrix(&self) -> bool {
        self.varies[0] && self.varies[1]
    }

    pub const fn is_constant(&self) -> bool {
        !self.varies[0] && !self.varies[1]
    }
}

pub struct State {
    pub moves: &'static [Move],
    pub factor: Option<usize>,
}

impl State {
    pub const fn sum(moves: &'static [Move]) -> Self {
        assert!(moves.len() <= MOST_MOVES);
        Self { moves, factor: None }
    }

    pub const fn times(self, table: usize) -> Self {
        Self { factor: Some(table), ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub state: usize,
    /// `[di, dj]`.
    pub step: [usize; 2],
}

#[derive(Clone, Copy)]
pub struct Move {
    /// A move from nowhere begins a structure, and counts only in a local lattice.
    pub from: Option<Source>,
    pub weight: Option<usize>,
}

impl Move {
    pub const BEGIN: Self = Self { from: None, weight: None };

    pub const fn times(self, table: usize) -> Self {
        Self { weight: Some(table), ..self }
    }

    /// Its source, as the [`start`](Rules::start).
    pub const fn source(self) -> Source {
        self.from.expect("the move has a source")
    }
}

const fn from(state: usize, step: [usize; 2]) -> Move {
    Move { from: Some(Source { state, step }), weight: None }
}

pub const fn diagonal(state: usize) -> Move {
    from(state, [1, 1])
}

pub const fn above(state: usize) -> Move {
    from(state, [1, 0])
}

pub const fn left(state: usize) -> Move {
    from(state, [0, 1])
}

pub const fn here(state: usize) -> Move {
    from(state, [0, 0])
}

/// The states that one point hands to the next along an axis.
#[derive(Clone, Copy)]
pub struct Carried {
    pub count: usize,
    /// Each state's place among them.
    pub places: [Option<usize>; MOST_STATES],
}

impl Rules {
    /// The end is carried down and the tally to the right, so that both can be read from a tile's edges.
    pub const fn carried(&self, axis: usize) -> Carried {
        let mut is_carried = [false; MOST_STATES];
        if let Some(state) = if axis == 0 { Some(self.end) } else { self.tally } {
            is_carried[state] = true;
        }
        let mut at = 0;
        while at < self.states.len() * MOST_MOVES {
            let (moves, index) = (self.states[at / MOST_MOVES].moves, at % MOST_MOVES);
            if let (true, Some(from)) = (index < moves.len(), moves[index % moves.len()].from) {
                is_carried[from.state] |= from.step[axis] == 1;
            }
            at += 1;
        }
        let (mut carried, mut state) = (Carried { count: 0, places: [None; MOST_STATES] }, 0);
        while state < MOST_STATES {
            if is_carried[state] {
                carried.places[state] = Some(carried.count);
                carried.count += 1;
            }
            state += 1;
        }
        carried
    }

    /// The number of moves into the states before this one.
    pub const fn moves_before(&self, state: usize) -> usize {
        let (mut count, mut earlier) = (0, 0);
        while earlier < state && earlier < self.states.len() {
            (count, earlier) = (count + self.states[earlier].moves.len(), earlier + 1);
        }
        count
    }

    /// Whether its moves are so many that they wait for the core's pipes, and not for each other.
    pub const fn is_busy(&self) -> bool {
        self.move_count() > 2 * MOST_MOVES
    }

    pub const fn move_count(&self) -> usize {
        self.moves_before(MOST_STATES)
    }
}
