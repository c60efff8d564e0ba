//! A lattice on a CUDA device. The kernels of `kernels/lattice.cu` take its rules as an argument.

use dioid_tensor::cuda::{Arguments, Grid, Module, address, address_or_null, arguments, module};
use dioid_tensor::{DType, Result, Tensor};

use super::batch::Source;
use super::row::LatticeRow;
use super::rules::{Band, Family, MOST_STATES, Move, State, Table};
use crate::backend::cuda::{KernelSet, Sequence, Task, row_blocks};
use crate::backend::derived::{MAIN, SUBSTITUTION, Shown};
use crate::backend::product;

const LATTICE: Module = module!("lattice");

/// The inputs that points read directly, and the moves that the kernels have room for.
const TABLES: usize = 3;
const ALL_MOVES: usize = 16;

pub struct LatticeKernels {
    pub full: LatticeRow,
    pub source: Source,
    pub shown: Shown,
    pub sequences: [Sequence; 2],
}

/// A place, or -1.
fn or_none(place: Option<usize>) -> i64 {
    place.map_or(-1, |place| place as i64)
}

impl LatticeKernels {
    /// How the points read an input. All its tables do so alike.
    fn table(&self, input: usize) -> Option<&'static Table> {
        self.full.rules().tables.iter().find(|table| table.input == Some(input))
    }

    /// The states that count in this mode. A tally is the last.
    fn states(&self) -> &'static [State] {
        let rules = self.full.rules();
        &rules.states[..rules.tally.filter(|_| !self.full.is_local).unwrap_or(rules.states.len())]
    }

    /// The moves that count, each with the place of its state.
    fn moves(&self) -> impl Iterator<Item = (usize, Move)> {
        let all = self.states().iter().enumerate();
        let all = all.flat_map(|(at, state)| state.moves.iter().map(move |&own| (at, own)));
        all.filter(|(_, own)| own.from.is_some() || self.full.is_local)
    }

    /// Whether an input has a [choice](crate::centring) for each item of each axis. Those of a warping path are cells.
    fn choices(&self, input: usize) -> [bool; 2] {
        match self.full.rules().family {
            Family::Monotonic => [false, input == MAIN],
            Family::Transducer => [input == 1, input == MAIN],
            Family::LinearGaps => [input != 2, input != 1],
            Family::Warping | Family::AffineGaps => [false; 2],
        }
    }

    /// The most antidiagonals of any row, the most points of one, and the most points that structures end at.
    fn extent(&self) -> [usize; 3] {
        let [height, width] = self.full.grid();
        // Lengths that differ widen a band, and only the device knows them.
        let is_known = self.full.rules().band == Band::Straight
            || self.sequences.iter().all(|own| own.lengths.is_none());
        let longest = if is_known { self.full.longest() } else { height.min(width) };
        [(height + width).saturating_sub(1), longest, if self.full.is_local { height } else { 1 }]
    }

    /// The kernels' `Lattice`, as one argument.
    fn lattice(&self) -> Result<Arguments> {
        let (rules, LatticeRow { lens: [n, m], band, is_local, .. }) =
            (self.full.rules(), &self.full);
        let (states, moves) = (self.states(), Vec::from_iter(self.moves()));
        let (formula, features, scale) = match self.source {
            Source::Stored => (0, 0, 0.0),
            Source::Series { features, gamma } => (1, features, -gamma.recip()),
            Source::Sequences { .. } => (2, 0, 0.0),
        };
        let shown = match (&self.source, self.shown) {
            (Source::Stored, _) | (_, Shown::All) => [*m as isize, 0, 0],
            (_, Shown::Nothing) => [0; 3],
            (_, Shown::Diagonals { first, count }) => [count as isize, 1, first],
        };
        let [a, b] = self
            .sequences
            .each_ref()
            .map(|own| address_or_null(own.symbols.as_ref().map(|own| &own.values)));
        let mut fields = arguments![
            rules.family as u64,
            [rules.is_between, rules.band == Band::Straight].map(u64::from),
            [*band.min(n.max(m)), usize::from(*is_local)],
            [rules.tally.filter(|_| *is_local).unwrap_or(rules.end), states.len(), moves.len()],
            self.extent(),
            [formula, features],
            scale,
            [a?, b?],
            shown
        ];
        for input in 0..TABLES {
            let (table, chosen) = (self.table(input), self.choices(input).map(u64::from));
            let Table { varies, shift, extra, .. } = table.copied().unwrap_or(Table::matrix(input));
            fields = fields.then(arguments![
                u64::from(table.is_some()),
                varies.map(u64::from),
                shift,
                extra,
                chosen
            ]);
        }
        // The table of a band has no scores, and no point lies outside it.
        let input_of = |table: Option<usize>| rules.tables[table?].input;
        for at in 0..MOST_STATES {
            let first = moves.partition_point(|own| own.0 < at);
            let count = moves.partition_point(|own| own.0 <= at) - first;
            let factor = or_none(states.get(at).and_then(|state| input_of(state.factor)));
            let leaves = |own: &Move| own.from.is_some_and(|from| from.state == at);
            let leaving = moves.iter().rfold(0, |bits, (_, own)| 2 * bits + u64::from(leaves(own)));
            fields = fields.then(arguments![first, count, factor, leaving]);
        }
        for at in 0..ALL_MOVES {
            let (state, Move { from, weight }) = moves.get(at).copied().unwrap_or((0, Move::BEGIN));
            let is_doubled = weight.is_some_and(|table| rules.tables[table].is_doubled);
            let uses = [0, 1, 2].map(|input| {
                let count = |table| u64::from(input_of(table) == Some(input));
                (count(weight) << u8::from(is_doubled)) + count(states[state].factor)
            });
            fields = fields.then(arguments![
                or_none(from.map(|from| from.state)),
                from.map_or([0; 2], |from| from.step),
                or_none(input_of(weight)),
                [is_doubled, from == Some(rules.start) && !is_local].map(u64::from),
                uses
            ]);
        }
        Ok(fields.into_struct())
    }

    fn launch(&self, task: &Task<'_>, name: &str, grid: Grid, rest: Arguments) -> Result<()> {
        task.launch(&LATTICE, name, grid, self.lattice()?.then(rest))
    }

    /// Memory for three antidiagonals and the ends of each row, in log weights of so many words, if they need it.
    fn spare(&self, task: &Task<'_>, words: usize) -> Result<Option<Tensor>> {
        let [_, longest, ends] = self.extent();
        let cells = 3 * self.states().len() * longest + ends;
        task.spare(&[cells, words], &[task.rows.count, cells, words])
    }

    /// The shape of a chart that has so many `planes` for each point.
    fn chart(&self, task: &Task<'_>, planes: usize) -> [usize; 4] {
        let [steps, longest, _] = self.extent();
        [task.rows.count, steps, planes, longest]
    }

    /// A block for each row, with a thread for each point of an antidiagonal.
    fn wavefronts(&self, task: &Task<'_>) -> Grid {
        row_blocks(task.rows.count, self.extent()[1])
    }

    /// Centres the scores of `p` and of any `q`, and then launches a kernel whose third argument is their `Centres`.
    fn launch_centred(
        &self,
        task: &Task<'_>,
        name: &str,
        grid: Grid,
        rest: Arguments,
    ) -> Result<()> {
        let [n, m] = self.full.lens;
        let has_choices =
            matches!(self.source, Source::Stored) && self.full.rules().family != Family::AffineGaps;
        let mut centres = Vec::new();
        for own in [task].into_iter().chain(&task.of_q()).filter(|_| has_choices) {
            let (all, spare) =
                (task.scratch(&[task.rows.count, 4 + n + m], DType::F64)?, self.spare(task, 1)?);
            let arguments = arguments![[address(&all)?, 0], address_or_null(spare.as_ref())?];
            self.launch(own, "centre", row_blocks(task.rows.count, n.max(m)), arguments)?;
            centres.push(all);
        }
        let both = [address_or_null(centres.first())?, address_or_null(centres.get(1))?];
        self.launch(task, name, grid, arguments![both].then(rest))
    }

    /// The sizes of an input along the kernels' two indices, and whether all points may read one of its scores.
    fn sizes(&self, input: usize, shape: &[usize]) -> ([usize; 2], bool) {
        match self.table(input).map(|table| table.varies) {
            Some([false, false]) => ([1, 1], true),
            Some([true, false]) => ([shape[1], 1], false),
            Some([false, true]) => ([1, shape[1]], false),
            _ => ([shape[shape.len() - 2], shape[shape.len() - 1]], input == SUBSTITUTION),
        }
    }
}

impl KernelSet for LatticeKernels {
    fn sequences(&self) -> &[Sequence; 2] {
        &self.sequences
    }

    fn layout(&self, input: usize, strides: &[isize]) -> (isize, [isize; 3]) {
        let (varies, mut strides) =
            (self.table(input).map_or([true; 2], |table| table.varies), strides.iter());
        let [i, j] =
            varies.map(|varies| if varies { strides.next().copied().unwrap_or(0) } else { 0 });
        (0, [i, j, 0])
    }

    fn complaints(&self) -> [String; 2] {
        let outside = format!("which leaves the band of {}", self.full.band);
        let (rule, excluded) = match self.full.rules().family {
            Family::Warping => (
                "be a step on from the cell before, or [0, 0] at first, within the row's lengths",
                &*outside,
            ),
            Family::LinearGaps => {
                ("be the row's next item, or -1 beside the other sequence's", &*outside)
            }
            Family::AffineGaps => {
                ("be beyond the pair before, and from 0 to below the row's length", &*outside)
            }
            Family::Monotonic => (
                "be at least 0 and below the row's tokens",
                "but the frames must take all the row's tokens in order",
            ),
            Family::Transducer => {
                ("be at least 0 and below the row's frames", "but the symbol before is later")
            }
        };
        [format!("but must {rule}"), excluded.to_owned()]
    }

    fn sweep(&self, task: &Task<'_>) -> Result<()> {
        let (rows, spare) = (task.rows.count, self.spare(task, task.log_words())?);
        let chart = task
            .weights
            .as_ref()
            .map(|_| task.scratch_of_weights(&self.chart(task, self.moves().count())));
        let chart = chart.transpose()?;
        let [of_spare, of_chart] =
            [address_or_null(spare.as_ref())?, address_or_null(chart.as_ref())?];
        self.launch_centred(
            task,
            &task.form_of("sums"),
            self.wavefronts(task),
            arguments![of_spare, of_chart],
        )?;
        for input in (0..task.each()).filter(|&input| task.wants(input)) {
            let ([lines, columns], is_joint) = self.sizes(input, task.scores[input].shape());
            let count = product(&[rows, lines, columns]);
            let grid =
                if is_joint { row_blocks(count, self.full.lens[1]) } else { Grid::over(count) };
            let arguments = arguments![of_chart, input, lines, columns, u64::from(is_joint)];
            self.launch(task, &task.form_of("gather"), grid, arguments)?;
        }
        Ok(())
    }

    fn best(&self, task: &Task<'_>, indices: &Tensor) -> Result<()> {
        let (spare, size) = (self.spare(task, 1)?, product(&indices.shape()[1..]));
        let witnesses = task.scratch(&self.chart(task, self.states().len()), DType::U8)?;
        let arguments = arguments![
            address_or_null(spare.as_ref())?,
            address(&witnesses)?,
            address(indices)?,
            size
        ];
        self.launch_centred(task, "best", self.wavefronts(task), arguments)
    }

    fn scores(&self, task: &Task<'_>, count: usize, rest: Arguments) -> Result<()> {
        self.launch_centred(task, "scores", Grid::over(count), rest)
    }

    fn add_uses(&self, task: &Task<'_>, structures: Arguments) -> Result<()> {
        let features = if let Source::Series { features, .. } = self.source { features } else { 1 };
        self.launch(task, "uses", row_blocks(task.rows.count, features), structures)
    }
}
