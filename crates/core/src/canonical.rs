//! The RFC 8785 encoding of JSON.
//!
//! Every decision waits for it. With plain keys and small whole numbers, as in events, it is the compact encoding with
//! each object's members sorted, which takes a fraction of the general library's time.

use std::cell::RefCell;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

/// Up to this, a double holds every whole number.
const LARGEST_EXACT: u64 = 1 << 53;

/// Fails on what is not plain.
struct Sorter<'a> {
    text: &'a RefCell<Vec<u8>>,
    /// Where each member of the open objects starts, and how many of those precede each of the objects.
    members: Vec<usize>,
    objects: Vec<usize>,
}

struct Shared<'a>(&'a RefCell<Vec<u8>>);

pub(crate) fn encode(value: &impl Serialize) -> serde_json::Result<String> {
    plain(value).map_or_else(|| serde_json_canonicalizer::to_string(value), Ok)
}

fn plain(value: &impl Serialize) -> Option<String> {
    let text = RefCell::new(Vec::with_capacity(1024));
    let sorter = Sorter { text: &text, members: Vec::with_capacity(32), objects: Vec::new() };
    value.serialize(&mut Serializer::with_formatter(Shared(&text), sorter)).ok()?;
    String::from_utf8(text.into_inner()).ok()
}

fn only_if(is_plain: bool) -> io::Result<()> {
    if is_plain { Ok(()) } else { Err(io::ErrorKind::Unsupported.into()) }
}

impl Formatter for Sorter<'_> {
    fn begin_object<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        self.objects.push(self.members.len());
        to.write_all(b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, _: &mut W, _: bool) -> io::Result<()> {
        self.members.push(self.text.borrow().len());
        Ok(())
    }

    /// Such keys sort the same as bytes and as UTF-16, and after the quote that ends a shorter one.
    fn end_object_key<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        let text = self.text.borrow();
        let key = self.members.last().and_then(|start| text.get(start + 1..text.len() - 1));
        only_if(key.is_some_and(|key| key.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(byte))))
    }

    fn end_object<W: Write + ?Sized>(&mut self, to: &mut W) -> io::Result<()> {
        let (starts, mut text) = (self.members.split_off(self.objects.pop().unwrap_or(0)), self.text.borrow_mut());
        let ends = starts.iter().skip(1).copied().chain([text.len()]);
        let mut members: Vec<_> = starts.iter().zip(ends).filter_map(|(start, end)| text.get(*start..end)).collect();
        members.sort_unstable();
        let (sorted, start) = (members.join(&b','), starts.first().copied().unwrap_or(text.len()));
        text.truncate(start);
        drop(text);
        to.write_all(&sorted).and_then(|()| to.write_all(b"}"))
    }

    fn write_u64<W: Write + ?Sized>(&mut self, to: &mut W, value: u64) -> io::Result<()> {
        only_if(value <= LARGEST_EXACT).and_then(|()| CompactFormatter.write_u64(to, value))
    }

    fn write_i64<W: Write + ?Sized>(&mut self, to: &mut W, value: i64) -> io::Result<()> {
        only_if(value.unsigned_abs() <= LARGEST_EXACT).and_then(|()| CompactFormatter.write_i64(to, value))
    }

    fn write_u128<W: Write + ?Sized>(&mut self, _: &mut W, _: u128) -> io::Result<()> {
        only_if(false)
    }

    fn write_i128<W: Write + ?Sized>(&mut self, _: &mut W, _: i128) -> io::Result<()> {
        only_if(false)
    }

    fn write_f32<W: Write + ?Sized>(&mut self, _: &mut W, _: f32) -> io::Result<()> {
        only_if(false)
    }

    fn write_f64<W: Write + ?Sized>(&mut self, _: &mut W, _: f64) -> io::Result<()> {
        only_if(false)
    }

    fn write_number_str<W: Write + ?Sized>(&mut self, _: &mut W, _: &str) -> io::Result<()> {
        only_if(false)
    }

    fn write_raw_fragment<W: Write + ?Sized>(&mut self, _: &mut W, _: &str) -> io::Result<()> {
        only_if(false)
    }
}

impl Write for Shared<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::Value;

    use super::*;
    use crate::event::Event;

    fn values() -> impl Strategy<Value = Value> {
        let numbers = prop_oneof![9 => (-99_i64..99).prop_map(Value::from), 1 => any::<u64>().prop_map(Value::from)];
        let texts = prop::collection::vec(any::<char>(), 0..6).prop_map(|text| String::from_iter(text).into());
        let leaves =
            prop_oneof![9 => numbers, 9 => texts, 1 => any::<f64>().prop_map(Value::from), 2 => Just(Value::Null)];
        leaves.prop_recursive(3, 24, 5, |inner| {
            let keys = prop_oneof![20 => "[aB1_./-]{0,3}", 1 => "[a !\"\u{ff5e}\u{1f600}]{0,2}"];
            let object = prop::collection::vec((keys, inner.clone()), 0..5).prop_map(Value::from_iter);
            prop_oneof![object, prop::collection::vec(inner, 0..4).prop_map(Value::from)]
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Config::default() })]
        #[test]
        fn it_gives_what_the_general_library_gives(value in values()) {
            prop_assert_eq!(encode(&value).unwrap(), serde_json_canonicalizer::to_string(&value).unwrap());
        }
    }

    #[test]
    fn an_event_takes_the_quick_way() {
        let event = Event { resource: "é\n\u{7f}".into(), seq: 7, ..Event::default() };
        assert_eq!(plain(&event), serde_json_canonicalizer::to_string(&event).ok());
    }
}
