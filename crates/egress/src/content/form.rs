//! Multipart forms, read only where every server would read the same.

use std::collections::HashSet;

use aho_corasick::AhoCorasick;
use http::header;
use http::request::Parts;
use serde_json::{Map, Value};

/// Forms carry files, and a field can follow any of them, so more of a form is read than of other bodies.
pub(super) const LARGEST: usize = 10 << 20;
const MOST_FIELDS: usize = 2000;

/// The boundary, if the request is a form that states nothing else.
pub(super) fn boundary(head: &Parts) -> Option<&str> {
    let (_, parameter) = head.headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split_once(';')?;
    let boundary = unquoted(parameter.trim().strip_prefix("boundary=")?);
    (super::media_type(head) == "multipart/form-data" && is_word(boundary)).then_some(boundary)
}

/// The form as an object of texts. A file stands as its name and size. `None` if a field is given twice.
pub(super) fn parse(body: &[u8], boundary: &str) -> Option<Value> {
    // Parsers differ on what a boundary must stand between, so it may show nowhere but in its proper places.
    let finder = AhoCorasick::new([boundary]).ok()?;
    let mut marks = finder.try_find_overlapping_iter(body).ok()?;
    let mut from = marks.next().filter(|first| body.get(..first.start()) == Some(b"--"))?.end();
    let (mut fields, mut seen, mut size) = (Map::new(), HashSet::new(), 0);
    for mark in marks {
        let (name, value) = field(body.get(from..mark.start())?.strip_prefix(b"\r\n")?.strip_suffix(b"\r\n--")?)?;
        size += value.len();
        // `_charset_` says how the other fields are to be decoded.
        if !seen.insert(name.to_ascii_lowercase()) || name == "_charset_" {
            return None;
        }
        if seen.len() > MOST_FIELDS || size > super::LARGEST {
            return None;
        }
        fields.insert(name.into(), value.into());
        from = mark.end();
    }
    matches!(body.get(from..)?, b"--" | b"--\r\n").then(|| fields.into())
}

fn field(part: &[u8]) -> Option<(&str, String)> {
    let end = part.windows(4).position(|word| word == b"\r\n\r\n")?;
    let (head, content) = (str::from_utf8(part.get(..end)?).ok()?, part.get(end + 4..)?);
    let (mut disposition, mut kind) = (None, None);
    for line in head.split("\r\n") {
        let (name, value) = line.split_once(':').filter(|_| !line.contains(char::is_control))?;
        let slot = match name.to_ascii_lowercase().as_str() {
            "content-disposition" => &mut disposition,
            "content-type" => &mut kind,
            _ => return None,
        };
        if slot.replace(value.trim()).is_some() {
            return None;
        }
    }
    let mut words = disposition?.strip_prefix("form-data;")?.split(';').map(str::trim_ascii);
    let name = Some(unquoted(words.next()?.strip_prefix("name=")?)).filter(|name| is_word(name))?;
    let value = match (words.next(), words.next()) {
        (None, _) => str::from_utf8(content).ok().filter(|_| kind.is_none_or(is_plain_text))?.into(),
        (Some(file), None) => {
            // To some servers, a file without a name is a field like any other.
            let is_plain = |file: &&str| !file.is_empty() && !file.contains(['"', '\\', '=']);
            let file = Some(unquoted(file.strip_prefix("filename=")?)).filter(is_plain)?;
            format!("the file {file}, of {} bytes", content.len())
        }
        _ => return None,
    };
    Some((name, value))
}

fn is_plain_text(kind: &str) -> bool {
    ["text/plain", "text/plain;charset=utf-8"].contains(&kind.to_ascii_lowercase().replace(' ', "").as_str())
}

/// Frameworks give dots, spaces and brackets in a name meanings of their own.
fn is_word(text: &str) -> bool {
    (1..=70).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TO: &str = "Content-Disposition: form-data; name=\"to\"\r\n\r\nada";

    fn form(parts: &[&str]) -> String {
        parts.iter().map(|part| format!("--XX\r\n{part}\r\n")).collect::<String>() + "--XX--\r\n"
    }

    #[test]
    fn fields_are_texts_and_files_go_by_name_and_size() {
        let file = "content-disposition:form-data;name=\"f\";filename=a b.png\r\ncontent-type:image/png\r\n\r\n\r\n1";
        let expected = json!({"to": "ada", "f": "the file a b.png, of 3 bytes"});
        assert_eq!(parse(form(&[TO, file]).as_bytes(), "XX"), Some(expected));
    }

    #[test]
    fn a_form_that_servers_could_read_in_two_ways_is_unreadable() {
        let second_parts = [
            "name=\"TO\"\r\n\r\neve",
            "name=\"t\\o\"\r\n\r\neve",
            "name=\"t%6f\"\r\n\r\neve",
            "name=\"a\"; name=\"to\"\r\n\r\neve",
            "name=\"a\"; filename=\"b; name=to\"\r\n\r\neve",
            "name=\"a\"; filename=\"\"\r\n\r\neve",
            "name=\"a\"\r\nContent-Disposition: form-data; name=\"to\"\r\n\r\neve",
            "name=\"a\"\r\nContent-Transfer-Encoding: base64\r\n\r\nZXZl",
            "name=\"a\"\r\nContent-Type: text/plain; charset=utf-7\r\n\r\neve",
            "name=\"a\"\r\n\r\n\n--XX\nContent-Disposition: form-data; name=\"to\"\n\neve",
            "name=\"_charset_\"\r\n\r\nutf-7",
        ];
        let whole = second_parts.map(|part| form(&[TO, &format!("Content-Disposition: form-data; {part}")]));
        let framing = [format!("{{}}\r\n{}", form(&[TO])), form(&[TO]) + "more", format!("--XX\r\n{TO}")];
        for body in whole.iter().chain(&framing) {
            assert_eq!(parse(body.as_bytes(), "XX"), None, "{body}");
        }
    }
}
