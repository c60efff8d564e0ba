//! What the model sees of a word, and the numbering of it.

/// Distinct names, numbered from 0 in the order in which they came.
pub type Vocabulary = indexmap::IndexSet<String>;

/// The number of features of every word.
pub const PER_WORD: usize = 11;

/// Calls `f` with each feature of each word, in order.
///
/// A feature is a kind, `=` and a value. The neighbour of a first or last word is the empty word.
pub fn for_each(words: &[String], mut f: impl FnMut(&str)) {
    let lowered: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
    let mut feature = String::new();
    for (i, word) in lowered.iter().enumerate() {
        let shape = shape(&words[i]);
        let features: [(&str, &str); PER_WORD] = [
            ("bias", ""),
            ("word", word),
            ("prefix1", prefix(word, 1)),
            ("prefix2", prefix(word, 2)),
            ("prefix3", prefix(word, 3)),
            ("suffix1", suffix(word, 1)),
            ("suffix2", suffix(word, 2)),
            ("suffix3", suffix(word, 3)),
            ("shape", &shape),
            ("before", lowered[..i].last().map_or("", String::as_str)),
            ("after", lowered.get(i + 1).map_or("", String::as_str)),
        ];
        for (kind, value) in features {
            feature.clear();
            feature.extend([kind, "=", value]);
            f(&feature);
        }
    }
}

/// The first `count` characters, or all of a shorter word.
fn prefix(word: &str, count: usize) -> &str {
    word.char_indices().nth(count).map_or(word, |(end, _)| &word[..end])
}

/// The last `count` characters, or all of a shorter word.
fn suffix(word: &str, count: usize) -> &str {
    word.char_indices().nth_back(count - 1).map_or(word, |(start, _)| &word[start..])
}

/// The word with `X` for capitals, `x` for other letters and `d` for digits, and runs cut to one.
fn shape(word: &str) -> String {
    let class = |character: char| match character {
        _ if character.is_uppercase() => 'X',
        _ if character.is_alphabetic() => 'x',
        _ if character.is_numeric() => 'd',
        other => other,
    };
    let mut classes: Vec<_> = word.chars().map(class).collect();
    classes.dedup();
    String::from_iter(classes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_count_characters_and_see_the_neighbours() {
        let mut features = Vec::new();
        for_each(&["Éclairé".into(), "a".into()], |feature| features.push(feature.to_owned()));
        let lines: Vec<_> = features.chunks(PER_WORD).map(|word| word.join(" ")).collect();
        assert_eq!(
            lines,
            [
                "bias= word=éclairé prefix1=é prefix2=éc prefix3=écl suffix1=é suffix2=ré \
                 suffix3=iré shape=Xx before= after=a",
                "bias= word=a prefix1=a prefix2=a prefix3=a suffix1=a suffix2=a suffix3=a \
                 shape=x before=éclairé after=",
            ]
        );
    }

    #[test]
    fn shapes_merge_runs() {
        assert_eq!(
            ["McDonald's", "3,000.50", "...", "東京"].map(shape),
            ["XxXx'x", "d,d.d", ".", "x"]
        );
    }
}
