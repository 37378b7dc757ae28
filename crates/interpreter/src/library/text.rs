//! The methods of `str`.

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup as Group};

use super::access::from_start;
use super::{Given, formatting};
use crate::failure::{Done, Failure};
use crate::heap;
use crate::value::{Data, Order, Value};

/// `None` if there is no such method.
pub(super) fn method(text: &str, name: &str, given: &Given) -> Done<Option<Value>> {
    let only = || given.bind(["x"], 1).map(|[value]| value);
    let all = |test: &dyn Fn(char) -> bool| Ok(Some((!text.is_empty() && text.chars().all(test)).into()));
    let made = match name {
        "isalpha" => return all(&|c| is(c, Group::Letter)),
        "isalnum" => return all(&|c| is(c, Group::Letter.union(Group::Number))),
        "isdecimal" => return all(&|c| is(c, Group::DecimalNumber)),
        "isdigit" => return all(&|c| is(c, Group::DecimalNumber) || "²³¹".contains(c)),
        "isnumeric" => return all(&char::is_numeric),
        "isspace" => return all(&is_space),
        "islower" => return Ok(Some((text.contains(char::is_lowercase) && !text.contains(char::is_uppercase)).into())),
        "isupper" => return Ok(Some((text.contains(char::is_uppercase) && !text.contains(char::is_lowercase)).into())),
        "startswith" | "endswith" | "find" | "rfind" | "index" | "rindex" | "count" => {
            return search(text, name, given).map(Some);
        }
        "split" | "rsplit" | "splitlines" | "partition" | "rpartition" => return split(text, name, given).map(Some),
        "lower" => text.to_lowercase(),
        "upper" => text.to_uppercase(),
        "casefold" => text.to_uppercase().chars().flat_map(char::to_lowercase).collect(),
        "swapcase" => recase(text, |_, c| c.is_lowercase()),
        "capitalize" => recase(text, |before, _| before.is_none()),
        "title" => recase(text, |before, _| before.is_none_or(|c| !c.is_lowercase() && !c.is_uppercase())),
        "strip" | "lstrip" | "rstrip" => {
            let [chars] = given.bind(["chars"], 0)?;
            let chars = chars
                .given()
                .map(|it| it.str().map(|it| std::collections::BTreeSet::from_iter(it.chars())))
                .transpose()?;
            let is_cut = |c: char| chars.as_ref().map_or(is_space(c), |chars| chars.contains(&c));
            let rest = if name == "rstrip" { text } else { text.trim_start_matches(is_cut) };
            if name == "lstrip" { rest } else { rest.trim_end_matches(is_cut) }.into()
        }
        "removeprefix" => text.strip_prefix(only()?.str()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(only()?.str()?).unwrap_or(text).into(),
        "join" => join(text, only()?.items()?.iter().map(|item| item.str().map(Into::into)))?,
        "replace" => {
            let [old, new, most] = given.bind(["old", "new", "count"], 2)?;
            let (old, new, most) = (old.str()?, new.str()?, at_most(&most)?);
            heap::room(text.matches(old).take(most).count().saturating_mul(new.len()))?;
            text.replacen(old, new, most)
        }
        "ljust" | "rjust" | "center" => {
            let [width, fill] = given.bind(["width", "fillchar"], 1)?;
            let fill =
                fill.given().map_or(Ok(" "), Value::str)?.parse::<char>().map_err(|_| fill.is_no("one character"))?;
            let (width, gap) = (width.int()?, gap(text, &width)?);
            let left = if name == "center" {
                gap / 2 + (gap & width as usize & 1)
            } else {
                gap * usize::from(name == "rjust")
            };
            formatting::padded(text, fill, left, gap - left)?
        }
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
            sign.to_owned() + &formatting::padded(digits, '0', gap(text, &only()?)?, 0)?
        }
        "format" => formatting::template(text, given)?,
        _ => return Ok(None),
    };
    Value::text(made).map(Some)
}

pub(crate) fn join(between: &str, parts: impl Iterator<Item = Done<String>>) -> Done<String> {
    let mut all = String::new();
    for (place, part) in parts.enumerate() {
        all.extend([if place > 0 { between } else { "" }, &part?]);
        heap::room(all.len())?;
    }
    Ok(all)
}

fn search(whole: &str, name: &str, given: &Given) -> Done<Value> {
    let [wanted, start, end] = given.bind(["sub", "start", "end"], 1)?;
    let length = whole.chars().count() as i128;
    let (start, end) =
        (from_start(start.int_or(0)?, length).max(0), from_start(end.int_or(length)?, length).clamp(0, length));
    let byte = |place: i128| whole.char_indices().nth(place as usize).map_or(whole.len(), |(byte, _)| byte);
    let text = (start <= end).then(|| whole.get(byte(start)..byte(end))).flatten();
    if name.ends_with("with") {
        let choices = if let Data::Items(Order::Tuple, _) = wanted.data { wanted.items()? } else { vec![wanted] };
        let fits = |one: &str| {
            text.is_some_and(|text| if name == "startswith" { text.starts_with(one) } else { text.ends_with(one) })
        };
        return choices.iter().try_fold(false, |any, one| Ok(any || fits(one.str()?))).map(Into::into);
    }
    let wanted = wanted.str()?;
    let found =
        text.and_then(|text| text.get(..if name.starts_with('r') { text.rfind(wanted) } else { text.find(wanted) }?));
    match found {
        _ if name == "count" => Ok(text.map_or(0, |text| text.matches(wanted).count()).into()),
        Some(before) => Ok((start + before.chars().count() as i128).into()),
        None if name.ends_with("find") => Ok((-1_i128).into()),
        None => Err(Failure::of_value("the text is not there")),
    }
}

fn split(text: &str, name: &str, given: &Given) -> Done<Value> {
    let texts = |parts: &mut dyn Iterator<Item = &str>| parts.map(Value::text).collect::<Done<Vec<_>>>();
    if name == "splitlines" {
        let [keeps] = given.bind(["keepends"], 0)?;
        return Value::list(texts(&mut lines(text, keeps.is_true()))?);
    }
    let [between, most] = given.bind(["sep", "maxsplit"], usize::from(name.ends_with("partition")))?;
    let (between, most) = (between.given().map(Value::str).transpose()?, at_most(&most)?);
    let mut parts = match (name, between) {
        (_, Some("")) => return Err(Failure::of_value("the separator is empty")),
        ("partition", Some(between)) => {
            let parts = text.split_once(between).map_or([text, "", ""], |(before, after)| [before, between, after]);
            return Value::tuple(texts(&mut parts.into_iter())?);
        }
        ("rpartition", Some(between)) => {
            let parts = text.rsplit_once(between).map_or(["", "", text], |(before, after)| [before, between, after]);
            return Value::tuple(texts(&mut parts.into_iter())?);
        }
        ("split", Some(between)) => texts(&mut text.splitn(most.saturating_add(1), between))?,
        (_, Some(between)) => texts(&mut text.rsplitn(most.saturating_add(1), between))?,
        ("split" | "rsplit", None) => texts(&mut words(text, most, name == "rsplit"))?,
        _ => return Err(Value::default().is_no("a str")),
    };
    (name == "rsplit").then(|| parts.reverse());
    Value::list(parts)
}

fn words(mut rest: &str, most: usize, is_from_end: bool) -> impl Iterator<Item = &str> {
    (0..).map_while(move |taken| {
        let text = if is_from_end { rest.trim_end_matches(is_space) } else { rest.trim_start_matches(is_space) };
        let parted = match is_from_end {
            _ if taken == most => None,
            true => text.rsplit_once(is_space).map(|(before, word)| (word, before)),
            false => text.split_once(is_space),
        };
        let word;
        (word, rest) = parted.unwrap_or((text, ""));
        Some(word).filter(|word| !word.is_empty())
    })
}

fn lines(mut rest: &str, keeps_ends: bool) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = rest.match_indices(|c| "\n\r\u{b}\u{c}\u{1c}\u{1d}\u{1e}\u{85}\u{2028}\u{2029}".contains(c)).next();
        let (place, end) = end.unwrap_or((rest.len(), ""));
        let length = if rest.get(place..)?.starts_with("\r\n") { 2 } else { end.len() };
        let line;
        (line, rest) = rest.split_at_checked(place + length).filter(|_| !rest.is_empty())?;
        if keeps_ends { Some(line) } else { line.get(..place) }
    })
}

/// `is_upper` is given the character before, and this one.
fn recase(text: &str, is_upper: impl Fn(Option<char>, char) -> bool) -> String {
    let mut out = String::new();
    for (before, c) in [None].into_iter().chain(text.chars().map(Some)).zip(text.chars()) {
        if is_upper(before, c) { out.extend(c.to_uppercase()) } else { out.extend(c.to_lowercase()) }
    }
    out
}

fn gap(text: &str, width: &Value) -> Done<usize> {
    Ok(usize::try_from(width.int()?.max(0)).unwrap_or(usize::MAX).saturating_sub(text.chars().count()))
}

/// A negative count is no limit.
fn at_most(count: &Value) -> Done<usize> {
    Ok(usize::try_from(count.int_or(-1)?).unwrap_or(usize::MAX))
}

fn is(c: char, group: Group) -> bool {
    group.contains(CodePointMapData::<GeneralCategory>::new().get(c))
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c)
}
