//! Faulty integers of the structured models. On a device their error may come only from the next wait.

use dioid::DType::F32;
use dioid::structured::{
    AffineAlignment, Alignment, Banded, Ctc, Distribution, Dtw, LinearChain, MonotonicAlignment,
    Transducer,
};
use dioid::{Device, ErrorKind, Result, Tensor, Tree, grad_detached};
use testkit::{Rng, values};

use crate::each_device;

/// Makes the arguments of a call with two rows, of which the first is sound.
struct Arguments<'a>(&'a Device);

impl Arguments<'_> {
    fn scores(&self, shape: &[usize]) -> Tensor {
        Rng::new(1).normal(shape, 1.0, F32).to_device(self.0).unwrap()
    }

    fn integers(&self, values: &[i64], shape: &[usize]) -> Tensor {
        Tensor::from_slice(values, shape).unwrap().to_device(self.0).unwrap()
    }

    fn line(&self, values: &[i64]) -> Tensor {
        self.integers(values, &[values.len()])
    }

    fn rows(&self, values: &[i64]) -> Tensor {
        self.integers(values, &[2, values.len() / 2])
    }

    fn pairs(&self, values: &[i64]) -> Tensor {
        self.integers(values, &[2, values.len() / 4, 2])
    }

    /// Of three steps and two tags.
    fn chain(&self) -> Result<LinearChain> {
        LinearChain::new(&self.scores(&[2, 3, 2]), &self.scores(&[2, 2]))
    }

    /// Of four frames and three symbols.
    fn ctc(&self, targets: &Tensor, frames: i64, length: i64) -> Result<Ctc> {
        Ctc::new(
            &self.scores(&[4, 2, 3]),
            targets,
            &self.line(&[4, frames]),
            &self.line(&[2, length]),
        )
    }
}

type Call<'a> = &'a dyn Fn(&Arguments<'_>) -> Result<Tensor>;

/// Asserts that a call is refused in these words on a device, and gives its result if the error came after it.
#[track_caller]
fn refused(device: &Device, words: &str, call: Call<'_>) -> Option<Vec<f64>> {
    let (error, result) = match call(&Arguments(device)) {
        Ok(result) => (device.synchronize().expect_err(words), Some(values(&result))),
        Err(error) => (error, None),
    };
    assert_eq!(error.kind(), ErrorKind::Value, "{error}");
    assert!(device.is_cpu() || error.to_string().contains(words), "{error}");
    result
}

/// The same for a call with a number for each row, of which the second must be NaN.
#[track_caller]
fn spoils_a_row(device: &Device, words: &str, call: Call<'_>) {
    if let Some(result) = refused(device, words, call) {
        assert!(result[0].is_finite() && result[1].is_nan(), "{words}: {result:?}");
    }
}

/// The same, where the CPU has those words too.
#[track_caller]
fn as_on_cpu(device: &Device, words: &str, call: Call<'_>) {
    let error = call(&Arguments(&Device::CPU)).unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
    spoils_a_row(device, words, call);
}

#[test]
fn lengths_and_symbols_are_named() {
    each_device(|device| {
        for length in [4, -1, 1 << 50] {
            let words = format!("lengths[1] is {length}, but must be from 0 to the padded size 3");
            as_on_cpu(device, &words, &|x| {
                x.chain()?.lengths(&x.line(&[2, length]))?.log_partition()
            });
            as_on_cpu(device, &format!("frame_{words}"), &|x| {
                MonotonicAlignment::new(&x.scores(&[2, 2, 3]))?
                    .frame_lengths(&x.line(&[2, length]))?
                    .entropy()
            });
            as_on_cpu(device, &format!("target_{words}"), &|x| {
                let model = Transducer::from_logits(&x.scores(&[2, 2, 4, 2]), &x.rows(&[1; 6]))?;
                model.target_lengths(&x.line(&[2, length]))?.log_partition()
            });
        }
        for (words, target, frames, length) in [
            ("targets[1, 1] is 3, but must be at least 0 and below C = 3", 3, 4, 2),
            ("targets[1, 1] is -99, but must be at least 0 and below C = 3", -99, 4, 2),
            ("targets[1, 1] is 0, which is the blank", 0, 4, 2),
            ("input_lengths[1] is 5, but must be from 0 to the padded size 4", 1, 5, 2),
            ("target_lengths[1] is 9, but must be from 0 to the padded size 2", 1, 4, 9),
        ] {
            as_on_cpu(device, words, &|x| {
                Ok(x.ctc(&x.rows(&[1, 2, 1, target]), frames, length)?.best()?.score)
            });
        }
        as_on_cpu(device, "targets[3] is 0, which is the blank", &|x| {
            x.ctc(&x.line(&[1, 2, 1, 0]), 4, 2)?.log_partition()
        });
        for (words, target) in
            [("is 7, but must be at least 0 and below V = 3", 7), ("is 0, which is the blank", 0)]
        {
            let words = &format!("targets[1, 0] {words}");
            as_on_cpu(device, words, &|x| {
                Transducer::from_logits(&x.scores(&[2, 2, 2, 3]), &x.rows(&[1, target]))?
                    .log_partition()
            });
            as_on_cpu(device, words, &|x| {
                let side = x.scores(&[2, 2, 3]);
                Transducer::from_additive(&side, &side, &x.rows(&[1, target]))?.log_partition()
            });
        }
        as_on_cpu(device, "b[1, 0] is 2000000, but must be at least 0 and below A = 2", &|x| {
            let (a, b, gap) = (x.rows(&[0, 1]), x.rows(&[1, 2_000_000]), x.scores(&[]));
            AffineAlignment::from_sequences(&a, &b, &x.scores(&[2, 2]), &gap, &gap)?.log_partition()
        });
    });
}

#[test]
fn packed_lengths_must_add_up() {
    each_device(|device| {
        let packed = |x: &Arguments<'_>, lengths: &[i64]| {
            LinearChain::from_packed(&x.scores(&[5, 2]), &x.scores(&[2, 2]), &x.line(lengths))
        };
        let cases: [(&str, Call<'_>); 4] = [
            ("emissions has 5 steps end to end, but lengths add up to 6", &|x| {
                packed(x, &[2, 4])?.log_partition()
            }),
            ("lengths[0] is -1, but must be at least 0", &|x| {
                packed(x, &[-1, 6])?.log_prob(&x.line(&[0; 5]))
            }),
            ("targets has 4 symbols end to end, but target_lengths add up to 3", &|x| {
                x.ctc(&x.line(&[1; 4]), 4, 1)?.log_partition()
            }),
            ("targets has 1 symbols end to end, but target_lengths add up to 0", &|x| {
                Ok(Ctc::new(&x.scores(&[3, 0, 2]), &x.line(&[1]), &x.line(&[]), &x.line(&[]))?
                    .best()?
                    .score)
            }),
        ];
        for (words, call) in cases {
            assert!(
                refused(device, words, call).unwrap_or_default().iter().all(|total| total.is_nan()),
                "{words}"
            );
        }
    });
}

#[test]
fn a_faulty_row_has_no_structure_and_adds_to_no_shared_gradient() {
    each_device(|device| {
        let words = "lengths[1] is 9";
        let indices =
            refused(device, words, &|x| Ok(x.chain()?.lengths(&x.line(&[3, 9]))?.best()?.indices));
        assert!(indices.is_none_or(|tags| tags[2] >= 0.0 && tags[3..] == [-1.0; 3]));
        let gradient = |x: &Arguments<'_>, length: i64| {
            let scores = [x.scores(&[2, 3, 2]), x.scores(&[2, 2])].tracked();
            let chain = LinearChain::new(&scores[0], &scores[1])?.lengths(&x.line(&[3, length]))?;
            grad_detached(&chain.log_prob(&x.rows(&[0, 1, 1, 9, 9, 9]))?.sum_all()?, &scores[1])
        };
        let without = values(&gradient(&Arguments(device), 0).unwrap());
        assert!(refused(device, words, &|x| gradient(x, 9)).is_none_or(|found| found == without));
    });
}

#[test]
fn indices_that_are_no_structure_are_named() {
    each_device(|device| {
        let below = |name: &str, size: usize| {
            format!("{name}, but must be at least 0 and below C = {size}")
        };
        as_on_cpu(device, &below("tags[1, 2] is 2", 2), &|x| {
            x.chain()?.log_prob(&x.rows(&[0, 0, 0, 1, 1, 2]))
        });
        as_on_cpu(device, &below("tags[1, 0] is -1", 2), &|x| {
            x.chain()?.log_prob(&x.rows(&[0, 0, 0, -1, -1, -1]))
        });
        as_on_cpu(device, &below("tags[1, 2] is 7", 2), &|x| {
            x.chain()?.mask(&x.rows(&[1, 1, 1, 0, 1, 1]))?.log_prob(&x.rows(&[0, 0, 0, 9, 1, 7]))
        });
        as_on_cpu(device, &below("symbols[1, 1] is 3", 3), &|x| {
            x.ctc(&x.rows(&[1, 2, 1, 2]), 4, 2)?.log_prob(&x.rows(&[1, 2, 0, 0, 1, 3, 2, 2]))
        });

        let gaps = |x: &Arguments<'_>| {
            Alignment::new(&x.scores(&[2, 1, 1]), &x.scores(&[]), &x.scores(&[]))
        };
        let transducer =
            |x: &Arguments<'_>| Transducer::new(&x.scores(&[2, 2, 3]), &x.scores(&[2, 2, 2]));
        let malformed: [(&str, Call<'_>); 5] = [
            ("cells[1, 1, 1] is 2, but must be a step on", &|x| {
                Dtw::new(&x.scores(&[2, 1, 2]))?.log_prob(&x.pairs(&[0, 0, 0, 1, 0, 0, 0, 2]))
            }),
            ("steps[1, 1, 0] is 0, but must be the row's next item", &|x| {
                gaps(x)?.log_prob(&x.pairs(&[0, 0, -1, -1, 0, -1, 0, 0]))
            }),
            ("pairs[1, 0, 1] is 5, but must be beyond the pair before", &|x| {
                AffineAlignment::new(&x.scores(&[2, 1, 2]), &x.scores(&[]), &x.scores(&[]))?
                    .log_prob(&x.pairs(&[0, 1, 0, 5]))
            }),
            ("tokens[1, 1] is 2, but must be at least 0 and below the row's tokens", &|x| {
                MonotonicAlignment::new(&x.scores(&[2, 2, 2]))?.log_prob(&x.rows(&[0, 1, 0, 2]))
            }),
            ("frames[1, 0] is -3, but must be at least 0 and below the row's frames", &|x| {
                transducer(x)?.log_prob(&x.rows(&[0, 1, -3, 1]))
            }),
        ];
        malformed.into_iter().for_each(|(words, call)| spoils_a_row(device, words, call));

        // What the model only excludes has a probability, but neither parts nor spans.
        let excluded: [(&str, Call<'_>); 5] = [
            ("tags[1, 1] is 0, but the transition into it lies outside the band", &|x| {
                let chain = LinearChain::from_banded(
                    &x.scores(&[2, 2, 2]),
                    &Banded::new(x.scores(&[2, 2]), 1, 0)?,
                )?;
                chain.indicator(&x.rows(&[0, 1, 1, 0]))
            }),
            ("symbols[1, 3] is 1, at which the frames fail to spell the target", &|x| {
                x.ctc(&x.rows(&[1, 2, 1, 2]), 4, 2)?
                    .indicator(&x.rows(&[1, 2, 0, 0, 1, 1, 1, 1]))?
                    .transpose(0, 1)
            }),
            ("symbols[1, 0] is 2, at which the frames fail to spell the target", &|x| {
                x.ctc(&x.rows(&[1, 2, 1, 2]), 4, 2)?.spans(&x.rows(&[1, 2, 0, 0, 2, 1, 0, 0]))?.last
                    + 1
            }),
            ("steps[1, 0, 0] is 0, which leaves the band of 0", &|x| {
                gaps(x)?.band(0).indicator(&x.pairs(&[0, 0, -1, -1, 0, -1, -1, 0]))
            }),
            ("frames[1, 1] is 0, but the symbol before is later", &|x| {
                transducer(x)?.indicator(&x.rows(&[0, 1, 1, 0]))
            }),
        ];
        for (words, call) in excluded {
            let Some(parts) = refused(device, words, call) else { continue };
            let (sound, faulty) = parts.split_at(parts.len() / 2);
            assert!(
                sound.contains(&1.0) && faulty.iter().all(|&part| part == 0.0),
                "{words}: {parts:?}"
            );
        }
    });
}

#[test]
fn a_divergence_needs_the_same_structures() {
    each_device(|device| {
        let cases: [(&str, Call<'_>); 4] = [
            ("q's lengths[1] is 4, but must be from 0", &|x| {
                x.chain()?.kl(&x.chain()?.lengths(&x.line(&[3, 4]))?)
            }),
            ("lengths[1] is 3, but q's differs", &|x| {
                x.chain()?.kl(&x.chain()?.lengths(&x.line(&[3, 2]))?)
            }),
            ("the step at [1, 1] is live in only one", &|x| {
                x.chain()?
                    .lengths(&x.line(&[3, 2]))?
                    .kl(&x.chain()?.mask(&x.rows(&[1, 1, 1, 1, 0, 1]))?)
            }),
            ("targets[1, 1] is 2, but q's differs", &|x| {
                x.ctc(&x.rows(&[1, 2, 1, 2]), 4, 2)?.cross_entropy(&x.ctc(
                    &x.line(&[1, 2, 1, 1]),
                    4,
                    2,
                )?)
            }),
        ];
        cases.into_iter().for_each(|(words, call)| spoils_a_row(device, words, call));
    });
}
