//! Splitting English text into words, much as the Universal Dependencies treebanks do.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Punctuation, and symbols that stand alone. Anything else, such as a combining accent, is part of a word.
const MARKS: &str = "[:punct:]‘’“”„«»‹›…–—¡¿£€¥°。、，！？";

/// Endings that are words of their own, as is `n't`.
const CLITIC: &str = "(?i:['’](?:s|m|d|re|ve|ll))";

/// A token of a text without spaces. The first alternative that matches wins.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let letter = format!(r"(?:\d(?:[,:/]\d)+|[^{MARKS}])"); // `1,200` and `10:30` hold together.
    let alternatives = [
        format!(r"(?:https?://|www\.|[^{MARKS}].*@).*(?:[^{MARKS}]|/)"), // An address.
        r"(?i:mrs?|ms|dr|prof|st|jr|inc|ltd|vs|etc|[a-z](?:\.[a-z])+)\.\B".into(), // `Dr.`, `U.S.`
        format!(r"(?:[#@][^\d{MARKS}]|{letter})(?:['’.&_]?{letter})*"),  // A word or a hashtag.
        format!(r"{CLITIC}\b|[.!?]+|-+|."),
    ];
    Regex::new(&alternatives.join("|")).expect("the pattern is valid")
});

/// The clitic at the end of a token, or the `not` of `cannot`.
static ENDING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?i)^can(not)$|(n['’]t|{CLITIC})$")).expect("the pattern is valid")
});

/// The words of `text`: punctuation and clitics are split off, but numbers and addresses stay whole.
pub fn split(text: &str) -> Vec<String> {
    let text = common::composed(text);
    let tokens = text.split_whitespace().flat_map(|run| TOKEN.find_iter(run));
    let words = tokens.flat_map(|token| {
        let ending = ENDING.captures(token.as_str()).and_then(|all| all.get(1).or(all.get(2)));
        <[_; 2]>::from(token.as_str().split_at(ending.map_or(0, |ending| ending.start())))
    });
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_splits_as_in_the_treebanks() {
        let cases = [
            ("\"Hello,world!\" (she said)", "\" Hello , world ! \" ( she said )"),
            ("I can't, WON’T and cannot.", "I ca n't , WO N’T and can not ."),
            ("It's O'Neill's; the dogs' 'toys'", "It 's O'Neill 's ; the dogs ' ' toys '"),
            ("$1,200.50 at 10:30, or 5%.", "$ 1,200.50 at 10:30 , or 5 % ."),
            ("Dr. Lee left the U.S., e.g. today.", "Dr. Lee left the U.S. , e.g. today ."),
            ("well-known -- really?! Yes...", "well - known -- really ?! Yes ..."),
            (
                "(https://example.org/a-b), me@example.org.",
                "( https://example.org/a-b ) , me@example.org .",
            ),
            ("#rust @ana #1 AT&T", "#rust @ana # 1 AT&T"),
            ("«cafe\u{301}»… 🦀", "« café » … 🦀"),
            (" \t\n", ""),
        ];
        for (text, words) in cases {
            assert_eq!(split(text).join(" "), words);
            assert_eq!(split(words).join(" "), words, "text that is split already");
        }
    }
}
