//! A batch of any model as plain numbers, which a test can edit.

use dioid_struct::{
    AffineAlignment, Alignment, Banded, BinaryTree, Ctc, DType, DependencyTree, Distribution, Dtw,
    LinearChain, Mode, MonotonicAlignment, Pcfg, Result, Schedule, SemiMarkov, SpanningTree,
    Tensor, Transducer,
};
use testkit::{Rng, tensor, values};

use super::forest::{INF, Part, Scores, mapped};
use super::recurrences::points;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Chain,
    /// Its emissions are zeros that the model is not given.
    Edges,
    Banded {
        lu: isize,
        ld: isize,
    },
    Segments {
        widths: usize,
    },
    Spans,
    Heads {
        multi_root: bool,
        may_cross: bool,
    },
    /// Its width is `P`.
    Grammar {
        inner: usize,
        is_shared: bool,
    },
    Ctc {
        blank: usize,
    },
    Alignment {
        band: usize,
    },
    Warping {
        band: usize,
    },
    Monotonic,
    Transducer,
    Affine {
        mode: Mode,
        band: usize,
    },
}

impl Kind {
    pub fn has_topk(self) -> bool {
        !matches!(self, Kind::Heads { may_cross: true, .. } | Kind::Grammar { .. })
    }

    /// Whether its structures are paths over two sequences.
    pub fn is_lattice(self) -> bool {
        use Kind::{Affine, Alignment, Monotonic, Transducer, Warping};
        matches!(self, Alignment { .. } | Warping { .. } | Monotonic | Transducer | Affine { .. })
    }
}

pub const CHAINS: [Kind; 5] = [
    Kind::Chain,
    Kind::Edges,
    Kind::Banded { lu: 1, ld: 0 },
    Kind::Banded { lu: 2, ld: 3 },
    Kind::Banded { lu: -1, ld: 2 },
];

pub fn kinds() -> Vec<Kind> {
    let others = [
        Kind::Segments { widths: 1 },
        Kind::Segments { widths: 3 },
        Kind::Segments { widths: 7 },
        Kind::Spans,
        Kind::Heads { multi_root: false, may_cross: false },
        Kind::Heads { multi_root: true, may_cross: false },
        Kind::Heads { multi_root: false, may_cross: true },
        Kind::Heads { multi_root: true, may_cross: true },
        Kind::Grammar { inner: 2, is_shared: true },
        Kind::Grammar { inner: 2, is_shared: false },
        Kind::Ctc { blank: 0 },
        Kind::Ctc { blank: 1 },
        Kind::Alignment { band: usize::MAX },
        Kind::Alignment { band: 0 },
        Kind::Alignment { band: 2 },
        Kind::Warping { band: usize::MAX },
        Kind::Warping { band: 1 },
        Kind::Monotonic,
        Kind::Transducer,
        Kind::Affine { mode: Mode::Global, band: usize::MAX },
        Kind::Affine { mode: Mode::Global, band: 0 },
        Kind::Affine { mode: Mode::Local, band: usize::MAX },
        Kind::Affine { mode: Mode::Local, band: 1 },
    ];
    [&CHAINS[..], &others].concat()
}

#[derive(Clone)]
pub struct Case {
    pub kind: Kind,
    /// The rows, their padded length, and their tags, labels or symbols, or the padded length of `b`.
    pub size: [usize; 3],
    pub lengths: Vec<usize>,
    /// Each row's target, or as many numbers as `b` has items.
    pub seconds: Vec<Vec<usize>>,
    pub scores: Scores,
    pub schedule: Schedule,
}

pub fn integers(values: impl IntoIterator<Item = i64>, shape: &[usize]) -> Tensor {
    Tensor::from_vec(values.into_iter().collect::<Vec<_>>(), shape).unwrap()
}

impl Case {
    /// The first row is full, and the others are ragged. Scores are multiples of 1/128 within ±2, whose
    /// sums are exact, and padding holds NaN and infinities.
    pub fn new(rng: &mut Rng, kind: Kind, mut size: [usize; 3]) -> Self {
        match kind {
            Kind::Edges => size[1] = size[1].max(1),
            Kind::Ctc { .. } => size[2] = size[2].max(2),
            // The first row has frames to spare.
            Kind::Monotonic if size[1] > 0 => size[2] = size[2].max(size[1] + 2),
            _ => {}
        }
        let [rows, len, width] = size;
        let up_to = |rng: &mut Rng, row, most| if row == 0 { most } else { rng.below(most + 1) };
        let lengths: Vec<_> = (0..rows).map(|row| up_to(rng, row, len)).collect();
        let second = |(row, &length): (usize, &usize)| match kind {
            Kind::Ctc { blank } => (0..up_to(rng, row, length.div_ceil(2) + usize::from(row > 1)))
                .map(|_| (blank + 1 + rng.below(width - 1)) % width)
                .collect(),
            Kind::Alignment { band } if row % 2 == 1 && band < len => vec![0; length.min(width)],
            _ => vec![0; up_to(rng, row, width)],
        };
        let seconds = lengths.iter().enumerate().map(second).collect();
        let mut case =
            Self { kind, size, lengths, seconds, scores: vec![], schedule: Schedule::DIRECT };
        let padding = |at: usize| [f64::NAN, INF, f64::NAN, -INF][at % 4];
        case.scores =
            case.shapes().iter().map(|s| (0..s.iter().product()).map(padding).collect()).collect();
        case.set(|_| (rng.below(513) as f64 - 256.0) / 128.0)
    }

    /// Replaces each score that is given, outside the padding.
    pub fn set(mut self, mut f: impl FnMut(f64) -> f64) -> Self {
        let mut is_part = mapped(&self.scores, |_| 0.0);
        for row in 0..self.size[0] {
            self.parts(row).into_iter().for_each(|(input, at)| is_part[input][at] = 1.0);
        }
        let pairs = self.scores.iter_mut().flatten().zip(is_part.iter().flatten());
        pairs.filter(|(_, is_part)| **is_part > 0.0).for_each(|(score, _)| *score = f(*score));
        if self.kind == Kind::Edges {
            self.scores[0].fill(0.0);
        }
        self
    }

    /// The scores of a row that are not padding.
    fn parts(&self, row: usize) -> Vec<Part> {
        let n = self.lengths[row];
        let main = |width| points([n, width]).map(move |at| self.main(row, &at));
        match self.kind {
            Kind::Heads { .. } => main(n).collect(),
            Kind::Grammar { inner, .. } => {
                let symbols = inner + self.size[2];
                let rules = points([inner, symbols * symbols])
                    .map(|[a, at]| self.rule(row, [a, at / symbols, at % symbols]));
                main(self.size[2])
                    .chain(rules)
                    .chain((0..inner).map(|a| self.root(row, a)))
                    .collect()
            }
            _ => self.recurrence(row).parts().collect(),
        }
    }

    /// The case as `dtype` holds it.
    pub fn rounded(&self, dtype: DType) -> Self {
        let round = |input: &Vec<f64>| values(&tensor(input, &[input.len()], dtype));
        Self { scores: self.scores.iter().map(round).collect(), ..self.clone() }
    }

    pub fn shapes(&self) -> Vec<Vec<usize>> {
        let [b, n, c] = self.size;
        let chain = |main: &[usize], transitions: &[usize]| {
            [main, transitions, &[c], &[c]].map(<[_]>::to_vec).to_vec()
        };
        match self.kind {
            Kind::Chain => chain(&self.size, &[c, c]),
            Kind::Edges => chain(&self.size, &[b, n - 1, c, c]),
            Kind::Banded { lu, ld } => chain(&self.size, &[c, (lu + ld + 1) as usize]),
            Kind::Segments { widths } => chain(&[b, n, widths, c], &[c, c]),
            Kind::Spans => vec![vec![b, n, n, c]],
            Kind::Heads { .. } => vec![vec![b, n, n]],
            Kind::Grammar { inner, is_shared } => {
                let own = |shape: &[usize]| shape[usize::from(is_shared)..].to_vec();
                vec![vec![b, n, c], own(&[b, inner, inner + c, inner + c]), own(&[b, inner])]
            }
            Kind::Ctc { .. } => vec![vec![n, b, c]],
            Kind::Alignment { .. } => vec![vec![b, n, c], vec![b, n], vec![b, c]],
            Kind::Warping { .. } | Kind::Monotonic => vec![vec![b, n, c]],
            Kind::Transducer => vec![vec![b, n, c], vec![b, n, c + 1]],
            Kind::Affine { .. } => vec![vec![b, n, c], vec![b], vec![b]],
        }
    }

    /// The shape of one structure's indices.
    pub fn index_shape(&self) -> Vec<usize> {
        let [_, n, m] = self.size;
        match self.kind {
            Kind::Segments { .. } => vec![n, 3],
            Kind::Spans | Kind::Grammar { .. } => vec![(2 * n).saturating_sub(1), 3],
            Kind::Alignment { .. } => vec![n + m, 2],
            Kind::Warping { .. } => vec![(n + m).saturating_sub(1), 2],
            Kind::Monotonic | Kind::Transducer => vec![m],
            Kind::Affine { .. } => vec![n.min(m), 2],
            _ => vec![n],
        }
    }

    /// The main score of a row at these indices.
    pub fn main(&self, row: usize, indices: &[usize]) -> Part {
        let [b, n, c] = self.size;
        let at = match (self.kind, indices) {
            (Kind::Ctc { .. }, &[t, symbol]) => (t * b + row) * c + symbol,
            (Kind::Heads { .. }, &[head, word]) => (row * n + head) * n + word,
            (Kind::Segments { widths }, &[first, last, label]) => {
                ((row * n + first) * widths + last - first) * c + label
            }
            (_, &[first, last, label]) => ((row * n + first) * n + last) * c + label,
            _ => (row * n + indices[0]) * c + indices[1],
        };
        (0, at)
    }

    /// The score of a transition into `step`, unless it lies outside the band.
    pub fn transition(&self, row: usize, step: usize, from: usize, to: usize) -> Option<Part> {
        let ([_, n, c], down) = (self.size, from as isize - to as isize);
        match self.kind {
            Kind::Edges => Some((1, ((row * (n - 1) + step - 1) * c + from) * c + to)),
            Kind::Banded { lu, ld } => (-lu..=ld)
                .contains(&down)
                .then(|| (1, (to as isize * (lu + ld + 1) + down + lu) as usize)),
            _ => Some((1, from * c + to)),
        }
    }

    /// The score of a grammar's rule `a → b c`.
    pub fn rule(&self, row: usize, [a, b, c]: [usize; 3]) -> Part {
        let Kind::Grammar { inner, .. } = self.kind else { unreachable!() };
        let symbols = inner + self.size[2];
        (1, (self.root(row, a).1 * symbols + b) * symbols + c)
    }

    pub fn root(&self, row: usize, symbol: usize) -> Part {
        let Kind::Grammar { inner, is_shared } = self.kind else { unreachable!() };
        (2, usize::from(!is_shared) * row * inner + symbol)
    }

    /// The score of a transducer's blank.
    pub fn blank(&self, row: usize, frame: usize, symbol: usize) -> Part {
        (1, (row * self.size[1] + frame) * (self.size[2] + 1) + symbol)
    }

    /// Whether a cell lies in the band of a warping or an affine alignment.
    pub fn allows(&self, row: usize, [i, j]: [usize; 2], band: usize) -> bool {
        let (n, m) = (self.lengths[row], self.seconds[row].len());
        i.saturating_sub(j + n.saturating_sub(m)).max(j.saturating_sub(i + m.saturating_sub(n)))
            <= band
    }

    /// The first input that the model is given.
    pub fn first_given(&self) -> usize {
        usize::from(self.kind == Kind::Edges)
    }

    /// The inputs that the model is given.
    pub fn tensors(&self, dtype: DType) -> Vec<Tensor> {
        let all = self.scores.iter().zip(self.shapes()).skip(self.first_given());
        all.map(|(scores, shape)| tensor(scores, &shape, dtype)).collect()
    }

    pub fn tracked(&self, dtype: DType) -> Vec<Tensor> {
        self.tensors(dtype).iter().map(Tensor::tracked).collect()
    }

    fn both_lengths(&self) -> [Tensor; 2] {
        [
            integers(self.lengths.iter().map(|&length| length as i64), &self.size[..1]),
            integers(self.seconds.iter().map(|second| second.len() as i64), &self.size[..1]),
        ]
    }

    pub fn chain(&self, x: &[Tensor]) -> Result<LinearChain> {
        let chain = match self.kind {
            Kind::Edges => LinearChain::from_edges(&x[0])?,
            Kind::Banded { lu, ld } => {
                LinearChain::from_banded(&x[0], &Banded::new(x[1].clone(), lu, ld)?)?
            }
            _ => LinearChain::new(&x[0], &x[1])?,
        };
        let chain = chain.start(&x[x.len() - 2])?.end(&x[x.len() - 1])?;
        chain.schedule(self.schedule).lengths(&self.both_lengths()[0])
    }

    pub fn ctc(&self, log_probs: &Tensor) -> Result<Ctc> {
        let (Kind::Ctc { blank }, [frames, symbols]) = (self.kind, self.both_lengths()) else {
            unreachable!()
        };
        let longest = self.seconds.iter().map(Vec::len).max().unwrap_or(0);
        let padded =
            |target: &Vec<usize>, at: usize| target.get(at).map_or(-7, |&symbol| symbol as i64);
        let targets =
            self.seconds.iter().flat_map(|target| (0..longest).map(|at| padded(target, at)));
        Ctc::new(log_probs, &integers(targets, &[self.size[0], longest]), &frames, &symbols)?
            .schedule(self.schedule)
            .blank(blank)
    }

    pub fn alignment(&self, x: &[Tensor]) -> Result<Alignment> {
        let (Kind::Alignment { band }, [a, b]) = (self.kind, self.both_lengths()) else {
            unreachable!()
        };
        Alignment::new(&x[0], &x[1], &x[2])?
            .band(band)
            .schedule(self.schedule)
            .lengths_a(&a)?
            .lengths_b(&b)
    }

    fn warping(&self, x: &[Tensor], band: usize) -> Result<Dtw> {
        let [a, b] = self.both_lengths();
        Dtw::new(&x[0])?.band(band).schedule(self.schedule).lengths_a(&a)?.lengths_b(&b)
    }

    fn monotonic(&self, x: &[Tensor]) -> Result<MonotonicAlignment> {
        let [tokens, frames] = self.both_lengths();
        MonotonicAlignment::new(&x[0])?
            .schedule(self.schedule)
            .token_lengths(&tokens)?
            .frame_lengths(&frames)
    }

    fn transducer(&self, x: &[Tensor]) -> Result<Transducer> {
        let [frames, symbols] = self.both_lengths();
        Transducer::new(&x[1], &x[0])?
            .schedule(self.schedule)
            .input_lengths(&frames)?
            .target_lengths(&symbols)
    }

    fn affine(&self, x: &[Tensor], mode: Mode, band: usize) -> Result<AffineAlignment> {
        let (model, [a, b]) = (AffineAlignment::new(&x[0], &x[1], &x[2])?, self.both_lengths());
        model.mode(mode).band(band).schedule(self.schedule).lengths_a(&a)?.lengths_b(&b)
    }

    fn semi_markov(&self, x: &[Tensor]) -> Result<SemiMarkov> {
        SemiMarkov::new(&x[0], &x[1])?.start(&x[2])?.end(&x[3])?.lengths(&self.both_lengths()[0])
    }

    fn spans(&self, x: &[Tensor]) -> Result<BinaryTree> {
        BinaryTree::new(&x[0])?.lengths(&self.both_lengths()[0])
    }

    fn heads(&self, x: &[Tensor]) -> Result<DependencyTree> {
        let multi_root = matches!(self.kind, Kind::Heads { multi_root: true, .. });
        DependencyTree::new(&x[0])?.multi_root(multi_root).lengths(&self.both_lengths()[0])
    }

    pub fn spanning(&self, x: &[Tensor]) -> Result<SpanningTree> {
        let multi_root = matches!(self.kind, Kind::Heads { multi_root: true, .. });
        SpanningTree::new(&x[0])?.multi_root(multi_root).lengths(&self.both_lengths()[0])
    }

    pub fn grammar(&self, x: &[Tensor]) -> Result<Pcfg> {
        Pcfg::new(&x[0], &x[1], &x[2])?.lengths(&self.both_lengths()[0])
    }

    /// The model of `x`, which take the place of [`Case::tensors`].
    pub fn model(&self, x: &[Tensor]) -> Result<Box<dyn Distribution>> {
        Ok(match self.kind {
            Kind::Segments { .. } => Box::new(self.semi_markov(x)?),
            Kind::Spans => Box::new(self.spans(x)?),
            Kind::Heads { may_cross: true, .. } => Box::new(self.spanning(x)?),
            Kind::Grammar { .. } => Box::new(self.grammar(x)?),
            Kind::Heads { .. } => Box::new(self.heads(x)?),
            Kind::Ctc { .. } => Box::new(self.ctc(&x[0])?),
            Kind::Alignment { .. } => Box::new(self.alignment(x)?),
            Kind::Warping { band } => Box::new(self.warping(x, band)?),
            Kind::Monotonic => Box::new(self.monotonic(x)?),
            Kind::Transducer => Box::new(self.transducer(x)?),
            Kind::Affine { mode, band } => Box::new(self.affine(x, mode, band)?),
            _ => Box::new(self.chain(x)?),
        })
    }

    /// The cross-entropy and the KL divergence, from the inputs of `p` and then those of `q`.
    pub fn divergences(&self, x: &[Tensor]) -> Result<Tensor> {
        fn both<M: Distribution>(
            x: &[Tensor],
            of: impl Fn(&[Tensor]) -> Result<M>,
        ) -> Result<Tensor> {
            let (p, q) = (of(&x[..x.len() / 2])?, of(&x[x.len() / 2..])?);
            Tensor::stack(&[p.cross_entropy(&q)?, p.kl(&q)?], 1)
        }
        match self.kind {
            Kind::Segments { .. } => both(x, |x| self.semi_markov(x)),
            Kind::Spans => both(x, |x| self.spans(x)),
            Kind::Heads { may_cross: true, .. } => both(x, |x| self.spanning(x)),
            Kind::Grammar { .. } => both(x, |x| self.grammar(x)),
            Kind::Heads { .. } => both(x, |x| self.heads(x)),
            Kind::Ctc { .. } => both(x, |x| self.ctc(&x[0])),
            Kind::Alignment { .. } => both(x, |x| self.alignment(x)),
            Kind::Warping { band } => both(x, |x| self.warping(x, band)),
            Kind::Monotonic => both(x, |x| self.monotonic(x)),
            Kind::Transducer => both(x, |x| self.transducer(x)),
            Kind::Affine { mode, band } => both(x, |x| self.affine(x, mode, band)),
            _ => both(x, |x| self.chain(x)),
        }
    }

    pub fn in_f64(&self) -> Box<dyn Distribution> {
        self.model(&self.tensors(DType::F64)).unwrap()
    }
}
