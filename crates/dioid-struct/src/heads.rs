//! What the two dependency models share: their arguments, and heads as indices and in CoNLL-U's numbering.

use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail};

use crate::arguments::Named;
use crate::backend::Indices;
use crate::backend::structures::{Decoded, Fault, Part};
use crate::model::checked_lengths;

/// The arguments of a dependency model.
#[derive(Clone, Debug)]
pub struct Arcs {
    pub scores: Tensor,
    pub lengths: Option<Tensor>,
    pub trees: Trees,
}

/// Which trees there are, apart from a row's length and whether arcs may cross.
#[derive(Clone, Copy, Debug)]
pub struct Trees {
    /// The `N` that rows are padded to.
    pub words: usize,
    pub multi_root: bool,
}

impl Arcs {
    pub fn new(op: &str, arcs: &Tensor) -> Result<Self> {
        let argument = Named::new(op, "arcs", arcs);
        let [rows, words, _] = argument.sizes("[B, N, N]")?;
        argument.check_shape("[B, N, N]", &[rows, words, words])?;
        Ok(Self { scores: arcs.clone(), lengths: None, trees: Trees { words, multi_root: false } })
    }

    pub fn multi_root(self, multi_root: bool) -> Self {
        Self { trees: Trees { multi_root, ..self.trees }, ..self }
    }

    pub fn lengths(self, op: &str, lengths: &Tensor) -> Result<Self> {
        let lengths = Named::new(op, "lengths", lengths).lengths(self.scores.shape()[0])?;
        Ok(Self { lengths: Some(lengths), ..self })
    }

    pub fn renumbered(&self, numbering: Numbering, heads: &Tensor) -> Result<Tensor> {
        let (rows, words) = (self.scores.shape()[0], self.trees.words);
        let argument = Named::new(numbering.name(), "heads", heads);
        let heads = match *heads.shape() {
            [_, k, _] => argument.integers("[B, k, N]", &[rows, k, words])?,
            _ => argument.integers("[B, N]", &[rows, words])?,
        };
        let full = || Tensor::scalar(words as i64).broadcast_to([rows]);
        Tensor::apply(numbering, &[&heads, &self.lengths.clone().map_or_else(full, Ok)?])
    }
}

impl Trees {
    pub fn form(self) -> &'static str {
        if self.multi_root { "several roots" } else { "a single root" }
    }

    pub fn indices(self) -> Indices {
        Indices { name: "heads", layout: "N", shape: vec![self.words] }
    }

    pub fn arc(self, head: usize, dependent: usize) -> Part {
        Part::new(0, head * self.words + dependent)
    }

    /// Calls `visit` with the arc into each word, and checks that they are a tree.
    pub fn decode(self, heads: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        for (word, &head) in heads.iter().enumerate() {
            visit(self.arc(Fault::unless_below(word, head, "the length", heads.len())?, word));
        }
        // For each word that has been passed, the word from which the walk to the root set out.
        let mut walks = vec![usize::MAX; heads.len()];
        for word in 0..heads.len() {
            let mut above = word;
            while walks[above] == usize::MAX {
                (walks[above], above) = (word, heads[above] as usize);
            }
            if walks[above] == word && heads[above] as usize != above {
                let text =
                    format!("is {}, which leads to a cycle and not to the root", heads[word]);
                return Err(Fault::malformed(word, text));
            }
        }
        match (0..heads.len()).filter(|&word| heads[word] as usize == word).nth(1) {
            Some(word) if !self.multi_root => Err(Fault::impossible(
                word,
                format!("is {word}, but the root has another dependent"),
            )),
            _ => Ok(()),
        }
    }
}

/// The operation that takes heads and lengths, and gives the heads in this numbering.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbering {
    /// From 0, and a word that depends on the root is its own head.
    Own,
    /// From 1, with 0 for the root.
    Conllu,
}

impl Numbering {
    fn name(self) -> &'static str {
        match self {
            Self::Own => "heads_from_conllu",
            Self::Conllu => "heads_to_conllu",
        }
    }

    /// A word's head from the other numbering, or what that must be. -1 stands for no head in both.
    fn of(self, word: i64, head: i64, len: i64) -> std::result::Result<i64, String> {
        match self {
            _ if head == -1 => Ok(head),
            Self::Own if head == 0 => Ok(word),
            Self::Own if head == word + 1 => {
                Err("another word's number, and not this one's".into())
            }
            Self::Own if (1..=len).contains(&head) => Ok(head - 1),
            Self::Own => Err(format!("from 0 to the length, {len}")),
            Self::Conllu if head == word => Ok(0),
            Self::Conllu if (0..len).contains(&head) => Ok(head + 1),
            Self::Conllu => Err(format!("at least 0 and below the length, {len}")),
        }
    }
}

impl Op for Numbering {
    fn name(&self) -> &str {
        Self::name(*self)
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let ([heads, lengths], out) = (cx.inputs()?, cx.output::<i64>(0)?);
        let (shape, words) = (heads.shape(), heads.shape()[heads.shape().len() - 1]);
        let (lengths, heads) =
            (checked_lengths(lengths, "lengths", words)?, heads.values::<i64>()?);
        out.fill(-1);
        let count = if let [_, k, _] = shape { *k } else { 1 };
        for (tree, (heads, out)) in
            heads.chunks(words.max(1)).zip(out.chunks_mut(words.max(1))).enumerate()
        {
            let (row, len) = (tree / count, lengths[tree / count]);
            for (word, &head) in heads[..len].iter().enumerate() {
                match self.of(word as i64, head, len as i64) {
                    Ok(head) => out[word] = head,
                    Err(due) => {
                        let place = [&[row, tree % count][..shape.len() - 1], &[word]].concat();
                        bail!(Value, "", "heads{place:?} is {head}, but must be {due}");
                    }
                }
            }
        }
        Ok(())
    }
}
