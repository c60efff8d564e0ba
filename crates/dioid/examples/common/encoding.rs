//! From the bytes of a text file to its text.

use anyhow::{Result, bail, ensure};
use unicode_normalization::{UnicodeNormalization, is_nfc};

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The mark is dropped, lines end in `\n`, and
/// the text is [`composed`].
pub fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => bail!("it is UTF-32; save it as UTF-8"),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => bail!("it is compressed; unpack it first"),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => utf8(rest)?,
    };
    Ok(composed(with_unix_line_ends(&text)))
}

/// The text in Unicode's form NFC, so that `é` is one word however it was typed.
pub fn composed(text: String) -> String {
    if is_nfc(&text) { text } else { text.nfc().collect() }
}

fn utf8(bytes: &[u8]) -> Result<String> {
    if let Some(at) = bytes.iter().position(|&byte| byte == 0) {
        bail!(
            "line {}: a NUL byte; the file is binary, or UTF-16 with no byte-order mark",
            line_after(&String::from_utf8_lossy(&bytes[..at]))
        );
    }
    let Some(chunk) = bytes.utf8_chunks().next() else { return Ok(String::new()) };
    if let [byte, ..] = chunk.invalid() {
        bail!(
            "line {}: byte {byte:#04x} is not UTF-8; save the file as UTF-8",
            line_after(chunk.valid())
        );
    }
    Ok(chunk.valid().to_owned())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match decoded {
            Ok(character) => text.push(character),
            Err(_) => bail!("line {}: it is not valid UTF-16", line_after(&text)),
        }
    }
    ensure!(odd.is_empty(), "line {}: the UTF-16 text ends in half a character", line_after(&text));
    Ok(text)
}

/// A file's lines end in LF, CRLF or, where it has no LF at all, CR.
fn with_unix_line_ends(text: &str) -> String {
    if text.contains('\n') { text.replace("\r\n", "\n") } else { text.replace('\r', "\n") }
}

/// The number of the line in which `start` ends.
fn line_after(start: &str) -> usize {
    with_unix_line_ends(start).matches('\n').count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "naïve\n🦀\n";

    fn as_utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn marks_line_ends_and_accents_make_no_difference() {
        for end in ["\n", "\r\n", "\r"] {
            let plain = TEXT.replace('\n', end).replace('ï', "i\u{308}");
            let marked = format!("\u{feff}{plain}");
            let (little, big) =
                (as_utf16(&marked, u16::to_le_bytes), as_utf16(&marked, u16::to_be_bytes));
            for bytes in [plain.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), TEXT);
            }
        }
    }

    #[test]
    fn other_encodings_are_named() {
        let cases: [(&[u8], _); 7] = [
            (b"plain\r\nna\xefve", "line 2: byte 0xef is not UTF-8"),
            (&as_utf16(TEXT, u16::to_le_bytes), "UTF-16 with no byte-order mark"),
            (b"\xff\xfe\n\0\0\xd8a\0", "line 2: it is not valid UTF-16"),
            (b"a\nb\0", "line 2: a NUL byte"),
            (b"\xff\xfea\0b", "half a character"),
            (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
            (b"\x1f\x8b\x08\0", "compressed"),
        ];
        for (bytes, cause) in cases {
            let message = decode(bytes).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
