//! Grammars in Chomsky normal form.
//!
//! | File | Job |
//! | --- | --- |
//! | `grammar` | the solver: which scores a row has, and which of them a tree uses |
//! | `rules` | the rules, laid out for matrix products |
//! | `floor` | what becomes of weights that are too small |
//! | `inside`, `outside` | the two passes over a chart |
//! | `trace` | from a chart to a tree |

mod floor;
mod grammar;
mod inside;
mod outside;
mod rules;
mod trace;

use std::sync::Arc;

use dioid_tensor::{Result, Tensor, bail};

use self::grammar::{Grammar, SPANS};
use crate::arguments::{Named, or_zeros};
use crate::backend::{BatchAxis, product};
use crate::distribution::{Distribution, Sealed};
use crate::model::Integers;
use crate::nodes;
use crate::problem::{Best, Problem};
use crate::solver::Solved;

/// A batch of [`Distribution`]s over the parse trees of a weighted grammar in Chomsky normal form.
///
/// There are `B` rows, padded to `N` words. The `K` symbols from 0 on are *inner*, and each has two children. The `P`
/// symbols from `K` on each cover one word. A tree's root is inner, so a row of one word is infeasible. The indices
/// are those of [`BinaryTree`](crate::BinaryTree), with symbols as labels. There is no [`topk`](Distribution::topk).
///
/// With `S = K + P`, a row takes `O(N³·K² + N²·K³ + N·K·P·S)` time. Besides a few copies of the rules, it takes
/// `O(N²·K)` memory.
///
/// ```
/// use dioid_struct::{DType, Distribution, Pcfg, Tensor};
///
/// // One symbol of each kind, and all four rules equally likely. Three words have two trees of two rules.
/// let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F64);
/// let rules = (zeros(&[1, 2, 2])? + 0.25f64.ln())?;
/// let grammar = Pcfg::new(&zeros(&[1, 3, 1])?, &rules, &zeros(&[1])?)?;
/// assert!((grammar.log_partition()?.item::<f64>()? - (2.0 / 16.0f64).ln()).abs() < 1e-12);
/// // Half of them have a node over words 1 and 2.
/// assert!((grammar.span_marginals()?.to_vec::<f64>()?[5] - 0.5).abs() < 1e-12);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "SentCFG", alias = "inside", alias = "CKY")]
#[derive(Clone, Debug)]
pub struct Pcfg {
    grammar: Grammar,
    terminals: Tensor,
    rules: Tensor,
    roots: Tensor,
    lengths: Option<Tensor>,
}

const OP: &str = "Pcfg";

impl Pcfg {
    /// The model in which `terminals[b, i, p]`, of `[B, N, P]`, scores word `i` under symbol `K + p`, `rules[a, b, c]`,
    /// of `[K, K + P, K + P]`, scores `a → b c`, and `roots [K]` scores the root's symbol. The last two may each have a
    /// leading `B`.
    ///
    /// # Errors
    /// If a shape is wrong, `K` or `P` is 0, or the dtypes differ or are not floats.
    pub fn new(terminals: &Tensor, rules: &Tensor, roots: &Tensor) -> Result<Self> {
        let (main, of_rules) =
            (Named::new(OP, "terminals", terminals), Named::new(OP, "rules", rules));
        let [rows, words, leaves] = main.sizes("[B, N, P]")?;
        main.check_not_empty("P", leaves)?;
        let inner = match *rules.shape() {
            [_, inner, _, _] => inner,
            _ => of_rules.dims::<3>("[K, K + P, K + P] or [B, K, K + P, K + P]")?[0],
        };
        of_rules.check_not_empty("K", inner)?;
        let symbols = inner.saturating_add(leaves);
        Ok(Self {
            grammar: Grammar { words, inner, leaves, has_spans: false },
            terminals: terminals.clone(),
            rules: of_rules.shared_or_own(
                "K, K + P, K + P",
                &[rows, inner, symbols, symbols],
                terminals,
            )?,
            roots: Named::new(OP, "roots", roots).shared_or_own("K", &[rows, inner], terminals)?,
            lengths: None,
        })
    }

    /// Sets each row's number of words, as integers `[B]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        let lengths = Named::new(OP, "lengths", lengths).lengths(self.terminals.shape()[0])?;
        Ok(Self { lengths: Some(lengths), ..self })
    }

    /// The probability that a tree has the inner symbol `a` over the words `i` to `j` inclusive, as `[B, N, N, K]`. It is
    /// 0 unless `i < j`, and has a gradient. The [`marginals`](Distribution::marginals) are those of the symbols over
    /// single words.
    ///
    /// # Errors
    /// As [`log_partition`](Distribution::log_partition).
    pub fn span_marginals(&self) -> Result<Tensor> {
        let problem = self.posed(Grammar { has_spans: true, ..self.grammar })?;
        problem.marginals("span_marginals", [SPANS]).map(|[marginals]| marginals)
    }

    fn posed(&self, grammar: Grammar) -> Result<Problem> {
        let (Grammar { words, inner, leaves, has_spans }, mut integers) =
            (grammar, Integers::default());
        let with_axis = |x: &Tensor, shared_rank| {
            (x.clone(), if x.rank() == shared_rank { BatchAxis::Absent } else { BatchAxis::First })
        };
        let mut scores = vec![
            with_axis(&self.terminals, 0),
            with_axis(&self.rules, 3),
            with_axis(&self.roots, 1),
        ];
        if has_spans {
            let shape = [self.terminals.shape()[0], words, words, inner];
            scores.push(with_axis(&or_zeros(&None, &shape, &self.terminals)?, 0));
        }
        let lengths = integers.lengths("lengths", &self.lengths, words);
        let of_spans = product(&[words, words, inner, inner, inner.saturating_add(words / 3)]) / 2;
        let terms = of_spans.saturating_add(product(&[words, inner, grammar.symbols(), leaves]));
        Problem::new(
            Arc::new(Solved { solver: grammar, lengths }),
            nodes::indices(words),
            terms,
            &scores,
            integers,
        )
    }
}

impl Distribution for Pcfg {
    fn topk(&self, k: usize) -> Result<Best> {
        bail!(Unsupported, "topk", "k is {k}, but a Pcfg has only `best` and `sample`")
    }
}

impl Sealed for Pcfg {
    fn problem(&self) -> Result<Problem> {
        self.posed(self.grammar)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![
            ("terminals", Some(&self.terminals)),
            ("rules", Some(&self.rules)),
            ("roots", Some(&self.roots)),
        ]
    }
}
