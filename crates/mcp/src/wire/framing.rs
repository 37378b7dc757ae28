//! Cuts messages out of a stream. One that is too large is passed over without being held, and only its id is kept.

mod scrub;

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::{INVALID_REQUEST, Id, Malformed, Message};

pub(crate) const LARGEST: usize = 64 << 20;
const MOST_STARTS: usize = 4;

/// The bytes of one message.
#[derive(Default)]
pub(crate) struct Gathered {
    bytes: Vec<u8>,
    /// Set once there are too many.
    outline: Option<Outline>,
}

/// The top level of something like JSON, which need be neither valid nor whole.
#[derive(Default)]
pub(super) struct Outline {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The start of the member that is being read.
    member: Vec<u8>,
    id: Option<Id>,
    has_method: bool,
}

/// A stream of server-sent events.
#[derive(Default)]
pub(crate) struct Events {
    pub last_id: Option<String>,
    pub retry_ms: Option<u64>,
    /// The start of the line, until it is known to be data.
    line: Vec<u8>,
    in_data: bool,
    after_return: bool,
    /// The place for a byte order mark has passed.
    has_begun: bool,
    data: Gathered,
}

/// `None` at the end of the stream.
pub(crate) async fn read_line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Gathered>> {
    let mut line = Gathered::default();
    loop {
        let available = from.fill_buf().await?;
        if available.is_empty() {
            return Ok(Some(line).filter(|line| !line.is_blank()));
        }
        let part = available.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let (length, is_whole) = (part.len(), part.len() < available.len());
        line.add(part);
        from.consume(length + usize::from(is_whole));
        if is_whole {
            return Ok(Some(line));
        }
    }
}

impl Gathered {
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        if self.outline.is_none() && self.bytes.len() + bytes.len() > LARGEST {
            self.outline = Some(Outline::of(&std::mem::take(&mut self.bytes)));
        }
        match &mut self.outline {
            Some(outline) => outline.feed(bytes),
            None => self.bytes.extend_from_slice(bytes),
        }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.outline.is_none() && self.bytes.trim_ascii().is_empty()
    }

    pub(crate) fn is_object(&self) -> bool {
        self.outline.is_some() || self.bytes.trim_ascii().starts_with(b"{")
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.bytes.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub(crate) fn parse(self) -> Result<Message, Malformed> {
        let too_large = || format!("it is larger than the limit of {} MiB", LARGEST >> 20);
        self.outline.map_or_else(|| Message::parse(&self.bytes), |all| Err(all.malformed(INVALID_REQUEST, too_large())))
    }

    /// A server's message, without `secrets`. There is none in a banner, or in a line of its log.
    pub(crate) fn sift(self, secrets: &[String]) -> Option<Result<Message, Malformed>> {
        Some(match self.find()? {
            Ok(message) => message.without(secrets),
            Err(bad) => Err(Malformed { why: scrub::text(&bad.why, secrets).into(), ..bad }),
        })
    }

    fn find(self) -> Option<Result<Message, Malformed>> {
        if self.outline.is_some() {
            return Some(self.parse());
        }
        let whole = Message::parse(&self.bytes);
        if whole.is_ok() {
            return Some(whole);
        }
        // A banner without a line end runs into the next answer. A request after other words is the echo of one.
        let starts = self.bytes.windows(2).enumerate().filter(|(place, pair)| *place > 0 && *pair == b"{\"");
        let mut later = starts.take(MOST_STARTS).filter_map(|(place, _)| Message::parse(self.bytes.get(place..)?).ok());
        let is_meant =
            self.is_object() && ["\"jsonrpc\"", "\"result\":", "\"error\":"].iter().any(|key| self.mentions(key));
        later.find(|message| matches!(message, Message::Response(..))).map(Ok).or(is_meant.then_some(whole))
    }
}

impl Outline {
    pub(super) fn of(bytes: &[u8]) -> Self {
        let mut this = Self::default();
        this.feed(bytes);
        this
    }

    pub(super) fn malformed(mut self, code: i64, why: String) -> Malformed {
        self.end_member();
        Malformed { id: self.id, has_method: self.has_method, code, why }
    }

    fn feed(&mut self, bytes: &[u8]) {
        for byte in bytes.iter().copied() {
            let was_in_string = self.in_string;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                b',' if self.depth == 1 => self.end_member(),
                _ => {}
            }
            if self.depth == 1 && (was_in_string || !b"{,".contains(&byte)) && self.member.len() < 8192 {
                self.member.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        let member = std::mem::take(&mut self.member);
        let member = String::from_utf8_lossy(&member);
        let (key, value) = member.split_once(':').unwrap_or_default();
        self.has_method |= key.trim() == "\"method\"";
        self.id = self.id.take().or_else(|| Id::parse(value).filter(|_| key.trim() == "\"id\""));
    }
}

impl Events {
    /// Returns the data of each event that these bytes complete.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Vec<Gathered> {
        let mut complete = Vec::new();
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            if std::mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            let ended = piece.strip_suffix(b"\n").or(piece.strip_suffix(b"\r"));
            let mut text = ended.unwrap_or(piece);
            while let Some((byte, rest)) = text.split_first().filter(|_| !self.in_data) {
                self.line.extend((self.line.len() < 4096).then_some(byte));
                if !self.has_begun && self.line == "\u{feff}".as_bytes() {
                    (self.line, self.has_begun) = (Vec::new(), true);
                }
                (text, self.in_data) = (rest, self.line == b"data:");
            }
            self.data.add(text);
            if ended.is_some() {
                complete.extend(self.end_line());
            }
        }
        complete
    }

    /// Forgets the event that a stream broke off in.
    pub(crate) fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry_ms: self.retry_ms, ..Self::default() };
    }

    fn end_line(&mut self) -> Option<Gathered> {
        let line = std::mem::take(&mut self.line);
        (self.in_data, self.has_begun) = (false, true);
        match String::from_utf8_lossy(&line).split_once(':') {
            Some(("data", _)) => self.data.add(b"\n"),
            Some(("id", id)) => self.last_id = Some(id.trim().into()),
            Some(("retry", time)) => self.retry_ms = time.trim().parse().ok(),
            _ => {}
        }
        line.is_empty().then(|| std::mem::take(&mut self.data)).filter(|data| !data.is_blank())
    }
}
