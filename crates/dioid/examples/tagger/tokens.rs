//! Splitting English text into words, much as the Universal Dependencies treebanks do.

use crate::common::encoding;

/// Endings that are words of their own.
const CLITICS: [&str; 7] = ["n't", "'s", "'m", "'d", "'re", "'ve", "'ll"];

/// Words that keep their full stop. Initials, as in `U.S.` and `e.g.`, need no list.
const ABBREVIATIONS: [&str; 11] =
    ["mr", "mrs", "ms", "dr", "prof", "st", "jr", "inc", "ltd", "vs", "etc"];

/// The words of `text`: punctuation and clitics are split off, but numbers and addresses stay whole.
pub fn split(text: &str) -> Vec<String> {
    let (text, mut words) = (encoding::composed(text.to_owned()), Vec::new());
    for mut rest in text.split_whitespace() {
        while !rest.is_empty() {
            let token;
            (token, rest) = rest.split_at(token_len(rest));
            words.extend(
                without_clitic(token).into_iter().filter(|word| !word.is_empty()).map(String::from),
            );
        }
    }
    words
}

/// The bytes of the token that `text` starts with. `text` is not empty and has no spaces.
fn token_len(text: &str) -> usize {
    let is_address = ["http://", "https://", "www."].iter().any(|start| text.starts_with(start))
        || text.starts_with(char::is_alphanumeric) && text.contains('@');
    if is_address {
        return text.trim_end_matches(|c| is_mark(c) && c != '/').len();
    }
    let mut characters = text.chars();
    let (first, second) = (characters.next().unwrap_or_default(), characters.next());
    if !is_mark(first) || matches!(first, '#' | '@') && second.is_some_and(char::is_alphabetic) {
        let len = word_len(text);
        len + usize::from(text[len..].starts_with('.') && is_abbreviation(&text[..len]))
    } else if matches!(first, '.' | '!' | '?') {
        text.len() - text.trim_start_matches(['.', '!', '?']).len()
    } else if first == '-' {
        text.len() - text.trim_start_matches('-').len()
    } else if is_clitic(&text[..word_len(text)]) {
        word_len(text)
    } else {
        first.len_utf8()
    }
}

/// The bytes from the first character up to a mark that does not join its two neighbours.
fn word_len(text: &str) -> usize {
    for (at, mark) in text.char_indices().skip(1).filter(|&(_, c)| is_mark(c)) {
        let (before, after) = (&text[..at], &text[at + mark.len_utf8()..]);
        let between = |class: fn(char) -> bool| before.ends_with(class) && after.starts_with(class);
        let joins = match mark {
            '\'' | '’' | '.' | '&' | '_' => between(char::is_alphanumeric),
            ',' | ':' | '/' => between(char::is_numeric),
            _ => false,
        };
        if !joins {
            return at;
        }
    }
    text.len()
}

/// Punctuation, and symbols that stand alone. Whatever else is not a letter, such as a combining
/// accent, belongs to its word.
fn is_mark(character: char) -> bool {
    character.is_ascii_punctuation() || "‘’“”„«»‹›…–—¡¿£€¥°。、，！？".contains(character)
}

fn is_abbreviation(word: &str) -> bool {
    let is_initial = |part: &str| part.len() == 1 && part.starts_with(char::is_alphabetic);
    ABBREVIATIONS.iter().any(|known| known.eq_ignore_ascii_case(word))
        || word.contains('.') && word.split('.').all(is_initial)
}

fn is_clitic(text: &str) -> bool {
    CLITICS.contains(&text.to_lowercase().replace('’', "'").as_str())
}

/// The word before its clitic, and the clitic. Either may be empty.
fn without_clitic(token: &str) -> [&str; 2] {
    let at = if token.eq_ignore_ascii_case("cannot") {
        "can".len()
    } else {
        let mut starts = token.char_indices().rev().take(3).map(|(at, _)| at);
        starts.find(|&at| is_clitic(&token[at..])).unwrap_or(token.len())
    };
    token.split_at(at).into()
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
