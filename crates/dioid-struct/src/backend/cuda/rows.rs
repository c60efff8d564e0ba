//! The checks of a batch's lengths and symbols on a device, by the kernels of `kernels/structured.cu`.

use dioid_tensor::cuda::{self, Arguments, Context, Grid, address, address_or_null, arguments};
use dioid_tensor::{DType, Device, Result, Tensor};

use super::{Marks, STRUCTURED, row_blocks};

/// The integers that describe each row's items along one axis. Its tensors are resident and contiguous.
#[derive(Default)]
pub struct Sequence {
    /// That of the lengths.
    pub name: &'static str,
    pub lengths: Option<Tensor>,
    /// The items of a full row, or of all rows if they are packed.
    pub padded: usize,
    /// If they are, the name of the argument that has them, and of its items.
    pub packed: Option<[&'static str; 2]>,
    /// Bools `[B, padded]` that take in the lengths.
    pub live: Option<Tensor>,
    pub symbols: Option<Symbols>,
}

/// A symbol for each item.
pub struct Symbols {
    pub name: &'static str,
    pub values: Tensor,
    /// The name and the size of their range.
    pub alphabet: (&'static str, usize),
    /// What none of them may be.
    pub blank: Option<usize>,
}

impl Symbols {
    /// Adds the marks of those out of range, and then of blanks.
    pub fn mark(&self, marks: &mut Marks, owner: &str) -> [usize; 2] {
        let Self { name, values, alphabet: (letter, size), blank } = self;
        let entry = format!("{owner}{name}[{{at}}] is {{value}}");
        let unknown = format!("{entry}, but must be at least 0 and below {letter} = {size}");
        let unknown = marks.add(values, unknown);
        [unknown, blank.map_or(0, |_| marks.add(values, format!("{entry}, which is the blank")))]
    }
}

impl Sequence {
    fn is_full(&self) -> bool {
        self.lengths.is_none() && self.live.is_none() && self.symbols.is_none()
    }

    /// The kernels' `Sequence`.
    fn fields(&self) -> Result<Arguments> {
        let symbols = self.symbols.as_ref();
        Ok(arguments![
            address_or_null(self.lengths.as_ref())?,
            [self.padded, usize::from(self.packed.is_some())],
            address_or_null(self.live.as_ref())?,
            address_or_null(symbols.map(|own| &own.values))?,
            symbols.map_or(0, |own| own.alphabet.1),
            symbols.and_then(|own| own.blank).map_or(-1, |blank| blank as i64)
        ])
    }

    /// Adds the marks of its three kinds of fault.
    fn mark(&self, marks: &mut Marks, owner: &str) -> [usize; 3] {
        let range = match self.packed {
            Some(_) => "at least 0".to_owned(),
            None => format!("from 0 to the padded size {}", self.padded),
        };
        let message = format!("{owner}{}[{{at}}] is {{value}}, but must be {range}", self.name);
        let lengths = self.lengths.as_ref().map_or(0, |lengths| marks.add(lengths, message));
        let [unknown, blanks] = self.symbols.as_ref().map_or([0; 2], |own| own.mark(marks, owner));
        [lengths, unknown, blanks]
    }
}

/// The kernels' `Sequences`, as one argument.
fn both([first, second]: &[Sequence; 2]) -> Result<Arguments> {
    Ok(first.fields()?.then(second.fields()?).into_struct())
}

/// A batch's checked rows.
pub struct Rows {
    pub count: usize,
    padded: [usize; 2],
    /// The kernels' `Extent`s, as i64 `[B, 4]`, unless all rows are full.
    extents: Option<Tensor>,
}

impl Rows {
    /// Checks the `count` rows of `p`, and that any `q` has the same structures in its own.
    pub fn check(
        cx: &Context<'_>,
        count: usize,
        p: &[Sequence; 2],
        q: Option<&[Sequence; 2]>,
    ) -> Result<Self> {
        let padded = p.each_ref().map(|own| own.padded);
        if p.iter().chain(q.into_iter().flatten()).all(Sequence::is_full) {
            return Ok(Self { count, padded, extents: None });
        }
        let own = extents(cx, count, p, "")?;
        if let Some(q) = q {
            compare(cx, [p, q], [&own, &extents(cx, count, q, "q's ")?])?;
        }
        Ok(Self { count, padded, extents: Some(own) })
    }

    /// The kernels' `Rows`.
    pub fn fields(&self) -> Result<Arguments> {
        Ok(arguments![self.count, self.padded, address_or_null(self.extents.as_ref())?])
    }
}

fn launch(device: &Device, name: &str, grid: Grid, arguments: Arguments) -> Result<()> {
    cuda::launch_named(&STRUCTURED, name, device, grid, arguments)
}

/// A block for each row, whose threads share its symbols or its mask.
fn grid(rows: usize, sequences: &[&[Sequence; 2]]) -> Grid {
    let all = sequences.iter().copied().flatten();
    let read = all.filter(|own| own.symbols.is_some() || own.live.is_some());
    row_blocks(rows, read.map(|own| own.padded).max().unwrap_or(1))
}

/// Checks one distribution's rows. Its `owner` comes first in messages.
fn extents(cx: &Context<'_>, rows: usize, along: &[Sequence; 2], owner: &str) -> Result<Tensor> {
    let (device, mut marks) = (cx.all_inputs()[0].device(), Marks::default());
    let extents = cuda::unwritten(device, &[rows, 4], DType::I64)?;
    let starts = along.each_ref().map(|own| own.mark(&mut marks, owner));
    let mut packed = None;
    for own in along {
        let Some([holder, items]) = own.packed else { continue };
        let (sum, Sequence { name, padded, .. }) = (cuda::unwritten(device, &[], DType::F64)?, own);
        let message = format!(
            "{owner}{holder} has {padded} {items} end to end, but {name} add up to {{value}}"
        );
        packed = Some((own, marks.add(&sum, message), sum));
    }
    marks.check(cx, device, |marks| {
        if let Some((own, mark, sum)) = packed {
            let rest = arguments![rows, address(&extents)?, address(&sum)?, marks + mark as u64];
            launch(device, "starts", row_blocks(1, rows), own.fields()?.into_struct().then(rest))?;
        }
        let marks = arguments![marks, starts].into_struct();
        let arguments = both(along)?.then(arguments![rows, address(&extents)?]).then(marks);
        launch(device, "extents", grid(rows, &[along]), arguments)
    })?;
    Ok(extents)
}

/// Refuses the rows in which `q` has other structures than `p`.
fn compare(
    cx: &Context<'_>,
    [p, q]: [&[Sequence; 2]; 2],
    [of_p, of_q]: [&Tensor; 2],
) -> Result<()> {
    let (device, rows) = (of_p.device(), of_p.shape()[0]);
    let (mut marks, mut starts) = (Marks::default(), [[0; 3]; 2]);
    let differs = |name: &str| format!("{name}[{{at}}] is {{value}}, but q's differs");
    for (axis, (own, other)) in p.iter().zip(q).enumerate() {
        if !(own.is_full() && other.is_full()) {
            starts[axis][0] = marks.add(&of_p.index(1, axis)?, differs(own.name));
        }
        if let Some(symbols) = &own.symbols {
            starts[axis][1] = marks.add(&symbols.values, differs(symbols.name));
        } else if let Some(live) = own.live.as_ref().or(other.live.as_ref()) {
            let message = "the step at [{at}] is live in only one of this model and q";
            starts[axis][1] = marks.add(live, message.to_owned());
        }
    }
    marks.check(cx, device, |marks| {
        let extents = arguments![rows, address(of_p)?, address(of_q)?];
        let arguments = both(p)?.then(both(q)?).then(extents);
        let marks = arguments![marks, starts].into_struct();
        launch(device, "compare", grid(rows, &[p, q]), arguments.then(marks))
    })
}
